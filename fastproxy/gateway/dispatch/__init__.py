"""Sending a request upstream: attempts, retries, failover and timeouts."""
