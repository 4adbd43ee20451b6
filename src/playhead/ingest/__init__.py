"""From the spool to the store, and the store as the rest of Playhead reads it."""
