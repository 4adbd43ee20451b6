"""The index and the bodies, in a database."""
