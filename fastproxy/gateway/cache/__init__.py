"""Answering a repeated request from the cache."""
