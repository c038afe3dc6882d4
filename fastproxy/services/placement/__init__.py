"""Keeping what `cache-affinity` reads up to date: on this node, and across a cluster."""
