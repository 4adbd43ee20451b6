"""The demo: a simulated provider, and a story told against it in a scratch store."""
