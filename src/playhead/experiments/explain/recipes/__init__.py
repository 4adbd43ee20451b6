"""Find the recipe to compare a record's with, list what differs, and build its request under any mix of the two."""
