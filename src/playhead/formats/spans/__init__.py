"""Model calls from the spans of a trace. Each convention for attributes has a file."""
