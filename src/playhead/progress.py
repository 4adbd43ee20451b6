"""How long work tells its caller where it stands."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Told how many are done, and how many there are."""
