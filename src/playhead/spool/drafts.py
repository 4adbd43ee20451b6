"""Drafts: records that are on disk while their provider may still add to them.

A stream's caller must not wait for a provider that keeps its reply open after the terminal event, and a stored record
never changes. So such a record is first written beside the spool. Its writer deletes the draft once the final record
is in the spool, and readers wait for that. A draft that outlives its time, as after a crash, becomes the record.
"""

import contextlib
import os
import threading
import time
from pathlib import Path

from playhead.exchange import Exchange
from playhead.spool import frames
from playhead.spool.writer import sync_folder

DRAFT_S = 3.0
"""How long a draft may wait for more of its reply."""

_FOLDER = "drafts"
_TIMEOUT_S = DRAFT_S + 2
_POLL_S = 0.02


def write_draft(spool: Path, exchange: Exchange) -> Path:
    """Write a draft. Once this returns, the exchange outlives the process. Raises `OSError` otherwise."""
    path = frames.make_segment_path(spool.with_name(_FOLDER))
    frame = frames.encode(exchange)
    frames.stamp(frame, frames.compute_seed(path))
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open(path, "xb", opener=frames.open_private) as file:
        file.write(frame)
    with contextlib.suppress(RuntimeError):  # Python is shutting down.
        threading.Thread(target=_sync, args=(path,), daemon=True).start()
    return path


def settle_drafts(spool: Path, *, wait: bool = True) -> None:
    """Wait until every call that has a draft has its record in the spool.

    Without `wait`, only the drafts that have outlived their time are moved there.
    """
    try:
        drafts = sorted(spool.with_name(_FOLDER).iterdir())
    except FileNotFoundError:
        return
    deadline = time.monotonic() + _TIMEOUT_S
    for draft in drafts:
        # Its writer or another reader may remove it at any moment, and a backup may be read-only.
        with contextlib.suppress(OSError):
            while time.time() < draft.stat().st_mtime + _TIMEOUT_S and time.monotonic() < deadline:
                if not wait:
                    return
                time.sleep(_POLL_S)
            draft.replace(spool / draft.name)


def _sync(path: Path) -> None:
    with contextlib.suppress(OSError), path.open("r+b") as file:
        os.fsync(file.fileno())
        sync_folder(path.parent)
