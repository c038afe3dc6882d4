"""A worker process. `worker.py` reads as one request, from top to bottom."""
