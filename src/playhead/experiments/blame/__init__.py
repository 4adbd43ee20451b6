"""Find the step at fault in a thread. `search.py` chooses the trials, and `investigation.py` makes them."""
