"""The ids of the calls that went into each segment, and of those that never reached the store.

A segment's manifest has a line for each frame: the call's id, and the offset that follows it. It lies outside the
spool's folder, so it still says what a segment held once that has been deleted, cut short or damaged. Its writer locks
it for as long as the segment may grow.
"""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from playhead.spool import frames
from playhead.text import counted

log = logging.getLogger("playhead")

_FOLDER = "manifests"
_SUFFIX = ".ids"


def get_manifest_path(segment: Path) -> Path:
    return segment.parent.with_name(_FOLDER) / f"{segment.stem}{_SUFFIX}"


def list_known_segments(spool: Path) -> list[Path]:
    """The segments that have a manifest, whether they still exist or not."""
    return [spool / f"{path.stem}{frames.SUFFIX}" for path in spool.with_name(_FOLDER).glob(f"*{_SUFFIX}")]


def read_ids(segment: Path, start: int, end: int | None = None) -> list[str]:
    """The calls whose frames end after the offset `start`, and no later than `end`."""
    # On Windows, a manifest cannot be read while it is locked.
    try:
        lines = get_manifest_path(segment).read_text("ascii", "replace").split("\n")[:-1]
    except (FileNotFoundError, PermissionError):
        return []
    entries = [(id, int(offset)) for id, _, offset in (line.partition(" ") for line in lines) if offset.isdecimal()]
    return [id for id, offset in entries if start < offset and (end is None or offset <= end)]


def lost_folder(spool: Path) -> Path:
    return spool.with_name("lost")


def note_lost(segment: Path, ids: Sequence[str]) -> None:
    """Keep the ids of calls that a segment failed to bring to the store, for `verify` and the health check."""
    if not ids:
        return
    file = lost_folder(segment.parent) / f"{segment.stem}{_SUFFIX}"
    with contextlib.suppress(OSError):  # The log has the loss, even on a full disk.
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with open(file, "a", encoding="utf-8", opener=frames.open_private) as kept:
            kept.write("".join(f"{id}\n" for id in ids))


def report_missing(segment: Path, ids: Sequence[str]) -> None:
    """Log and note calls that were in a segment before it was deleted or cut short."""
    if ids:
        fate = "was cut short" if os.path.lexists(segment) else "was deleted"
        log.error(
            "The spool file %s %s before it was indexed, which lost %s. `playhead verify` lists the ids.",
            *(segment.name, fate, counted(len(ids), "call")),
        )
        note_lost(segment, ids)


def read_lost_calls(spool: Path) -> dict[Path, set[str]]:
    """The ids that were noted as lost, by the file that holds them."""
    found = {}
    for file in sorted(lost_folder(spool).glob(f"*{_SUFFIX}")):
        with contextlib.suppress(FileNotFoundError):
            found[file] = set(file.read_text("utf-8", "replace").split())
    return found
