"""Telling people when a budget, a provider or the ledger needs them."""
