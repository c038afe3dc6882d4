"""Setting up logs and traces."""
