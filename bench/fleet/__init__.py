"""Placement on a simulated fleet: through real gateways, or with policies inside the simulator."""
