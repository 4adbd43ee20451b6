"""Read model calls from the spans of a trace."""
