"""What lives in the data directory."""
