"""What more than one process does."""
