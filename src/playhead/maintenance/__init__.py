"""Pruning, forgetting and auditing."""
