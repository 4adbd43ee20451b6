"""Calls that continue one another: what each step adds to the one before."""
