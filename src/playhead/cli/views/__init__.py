"""Values drawn for people. These modules import Rich, so commands import them late."""
