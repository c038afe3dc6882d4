"""Changing what is stored: snapshots, their history, and minted keys."""
