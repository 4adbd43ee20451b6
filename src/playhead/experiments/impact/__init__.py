"""What a change would do to real traffic."""
