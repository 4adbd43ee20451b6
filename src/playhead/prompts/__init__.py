"""Prompt files: read, rendered, and kept by hash."""
