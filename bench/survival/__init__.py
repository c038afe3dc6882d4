"""Callers that ask for too much, beside one that must still be served."""
