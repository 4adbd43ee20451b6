"""A seeded campaign of faults against a real server. docs/performance.md says how to run it."""
