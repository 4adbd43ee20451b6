"""Several machines, one store."""
