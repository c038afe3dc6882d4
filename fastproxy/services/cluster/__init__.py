"""Joining a cluster, and keeping a node's store equal to the cluster's."""
