"""Control's work in a cluster. Nothing here is imported without --cluster."""
