"""From a path to the values in its files, whatever their format."""
