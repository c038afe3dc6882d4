"""Whether a request may go on: keys, sizes, rate limits, budgets and the queue."""
