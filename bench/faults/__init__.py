"""A seeded run of faults under mixed load, and the checks that nothing went wrong or leaked."""
