"""Several machines, one store: gateways upload and announce their calls, and workers index them."""
