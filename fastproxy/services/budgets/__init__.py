"""Who pays for a request, and in which day and month."""
