"""The parts of reading a GhostPilot recording."""
