"""Group failed calls by what they share."""
