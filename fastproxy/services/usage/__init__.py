"""Questions about past requests, answered from the ledger."""
