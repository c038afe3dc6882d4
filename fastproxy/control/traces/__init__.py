"""Ledger rows as OpenTelemetry spans. Only `exporter` needs the `otel` extra."""
