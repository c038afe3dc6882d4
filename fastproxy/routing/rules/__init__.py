"""A rule's conditions, and the chain of models that its targets give."""
