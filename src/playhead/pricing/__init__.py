"""What a call cost, at the prices of its own time."""
