"""Recorded requests, decided again under a candidate configuration."""
