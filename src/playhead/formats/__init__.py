"""Recordings in from other tools, and out again: a file for each format in `readers` and `writers`."""
