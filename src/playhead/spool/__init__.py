"""The spool: append-only files that hold each exchange from the moment of its reply until the store has it.

`SpoolWriter` appends each exchange as one frame to a file, called a segment. The indexer calls `Segment.read`.
"""

from playhead.spool.reader import Damage, Segment, damaged_copies, deleted_segments, segments, set_aside
from playhead.spool.writer import SpoolWriter

__all__ = ["Damage", "Segment", "SpoolWriter", "damaged_copies", "deleted_segments", "segments", "set_aside"]
