"""The HTTP door: the gateway's paths, the JSON API, and the ways to run them."""
