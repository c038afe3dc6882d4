"""Telling a request's task type from its embedding and its wording."""
