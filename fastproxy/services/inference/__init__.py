"""Working out a request's facts, from its body or by asking a model."""
