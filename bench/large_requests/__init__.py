"""How long the worst requests and answers within the limits keep a worker from others."""
