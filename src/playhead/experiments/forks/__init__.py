"""Forks: a recorded run, played back up to one step and live from there."""
