"""Find the cause of a change in behaviour, by experiment."""
