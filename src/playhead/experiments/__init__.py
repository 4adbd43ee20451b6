"""Live calls, and what they show."""
