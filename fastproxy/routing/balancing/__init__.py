"""Choosing among a model's backends and among a pool's members."""
