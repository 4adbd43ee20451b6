"""Whether calls are leaving the spool, told from files alone: the gateway asks, and it has no database."""

import contextlib
import time
from pathlib import Path

from playhead.spool import segments

STALLED_AFTER_S = 10

_HEARTBEAT = "heartbeat"


def note_progress(spool: Path) -> None:
    """Say that a batch has just been indexed or uploaded."""
    with contextlib.suppress(OSError):
        spool.with_name(_HEARTBEAT).touch(mode=0o600)


def stalled_for(spool: Path) -> int | None:
    """The seconds for which calls have waited with none being indexed or uploaded, if that is too long.

    An idle segment is soon sealed and then removed, so one that lasts either keeps getting calls or is not being read.
    """
    try:
        waiting = [segment.started for segment in segments(spool) if segment.size]
    except OSError:  # The recorder reports a spool that cannot be used.
        return None
    since = min(waiting, default=time.time())
    with contextlib.suppress(OSError):
        since = max(since, spool.with_name(_HEARTBEAT).stat().st_mtime)
    return int(seconds) if (seconds := time.time() - since) > STALLED_AFTER_S else None
