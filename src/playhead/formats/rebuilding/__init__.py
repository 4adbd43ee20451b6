"""The parts of `rebuild`: where a call went, its request and its reply."""
