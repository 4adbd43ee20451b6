"""The ports on which `serve --playback` listens, so that a marked tool in a program started apart from it finds out."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

_USER = os.getuid() if hasattr(os, "getuid") else 0


def _get_folder() -> Path:
    return Path(tempfile.gettempdir(), f"playhead-playback-{_USER}")


@contextlib.contextmanager
def noting_port(port: int, project: Path | None) -> Iterator[None]:
    """Note that a port plays back for a project. With none, the port is live, and any note left on it is removed."""
    note = _get_folder() / str(port)
    with contextlib.suppress(OSError):
        note.unlink(missing_ok=True)
        if project:
            note.parent.mkdir(mode=0o700, exist_ok=True)
            note.write_bytes(os.fsencode(project))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            note.unlink(missing_ok=True)


def read_ports() -> dict[int, Path]:
    """The project of each port. A server that was killed leaves its note."""
    ports, folder = {}, _get_folder()
    with contextlib.suppress(OSError):
        for note in folder.iterdir() if folder.stat().st_uid == _USER else ():
            with contextlib.suppress(OSError, ValueError):
                ports[int(note.name)] = Path(os.fsdecode(note.read_bytes()))
    return ports
