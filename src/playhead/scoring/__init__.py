"""Scores that take time: judges, and users' own functions."""
