"""Trying a snapshot on a share of the traffic, beside the one that is live."""
