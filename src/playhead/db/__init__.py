"""The database behind the store: its schema, and all of the SQL."""
