"""A published configuration, made ready for use and kept up to date."""
