"""Writing the response, and relaying an upstream's stream into it."""
