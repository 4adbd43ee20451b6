"""Score the calls that are already stored, and compare the scores with feedback."""
