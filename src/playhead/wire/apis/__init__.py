"""One module for each API that Playhead reads and edits."""
