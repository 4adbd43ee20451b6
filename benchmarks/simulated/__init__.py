"""Simulated applications with a known truth, and the product's statistics run on them."""
