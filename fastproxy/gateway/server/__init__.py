"""The HTTP server. No other folder imports Granian."""
