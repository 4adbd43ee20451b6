"""Limits on spending, which every process that uses a store keeps together. See docs/costs.md."""
