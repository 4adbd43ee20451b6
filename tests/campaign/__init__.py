"""A seeded campaign of faults against a real server. docs/reliability.md says how to run it."""
