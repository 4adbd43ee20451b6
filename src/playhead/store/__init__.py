"""The store as the rest of Playhead uses it: `Store` for reading, and the indexer that fills it from the spool."""
