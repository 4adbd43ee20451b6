"""From one API to another, by way of the neutral conversation."""
