"""The process that holds the embedding model and the vector index."""
