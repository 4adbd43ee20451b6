"""Metrics, spans and logs, for the monitoring that a user already has."""
