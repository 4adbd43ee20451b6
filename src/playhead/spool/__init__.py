"""The spool: append-only files that hold each exchange from the moment of its reply until the store has it.

`SpoolWriter` appends each exchange as one frame to a file, called a segment. The indexer calls `Segment.read`.
"""
