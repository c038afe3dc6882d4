"""Shortens the waits for silent and stalled clients, in a gateway under test."""

from fastproxy.gateway.server import census, clients

clients.STALLED_SECONDS = census.SILENT_SECONDS = census.IDLE_SECONDS = 1
