"""Checks that calls are leaving the spool. It reads only files, since the gateway has no database."""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from playhead.spool.manifests import read_lost_calls
from playhead.spool.reader import deleted_segments, segments

STALLED_AFTER_S = 10

_HEARTBEAT = "heartbeat"


class IndexingHealth(NamedTuple):
    error: str | None
    """Why calls are not reaching the store, if they are not."""
    lost: int


def check_indexing(spool: Path, *, has_indexer: bool) -> IndexingHealth:
    """Check that calls are reaching the store. Without an indexer they wait for the next read, which is no stall."""
    try:
        lost, error = sum(map(len, read_lost_calls(spool).values())), None
        if has_indexer and (seconds := _measure_stall(spool)):
            error = f"Calls have waited in the spool for {seconds} seconds, and none was indexed. See the server's log."
        elif any(segment.is_sealed() for segment in deleted_segments(spool)):
            error = "A spool file was deleted. Run `playhead verify` to see whether calls were lost."
    except OSError:  # The recorder reports a folder that cannot be used.
        return IndexingHealth(None, 0)
    return IndexingHealth(error, lost)


def note_progress(spool: Path) -> None:
    """Say that a batch has just been indexed or uploaded."""
    with contextlib.suppress(OSError):
        spool.with_name(_HEARTBEAT).touch(mode=0o600)


def _measure_stall(spool: Path) -> int | None:
    """The seconds for which calls have waited with none being indexed or uploaded, if that is too long.

    An idle segment is soon sealed and then removed, so one that lasts either keeps getting calls or is not being read.
    """
    since = min((segment.started for segment in segments(spool) if segment.size), default=time.time())
    with contextlib.suppress(OSError):
        since = max(since, spool.with_name(_HEARTBEAT).stat().st_mtime)
    return int(seconds) if (seconds := time.time() - since) > STALLED_AFTER_S else None
