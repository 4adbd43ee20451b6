"""Watch traffic, and say what went wrong and why."""
