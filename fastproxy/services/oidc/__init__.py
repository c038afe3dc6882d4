"""Signing in with a token from a company's identity provider."""
