"""What a request may not do, although a command may: leave the configured folders, run code or read a file."""

import os
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from playhead.errors import PlayheadError
from playhead.wire.documents import clean

_COMMAND_LINE_ONLY = ("python", "json_schema")


def inside(folder: Path, path: Path) -> Path:
    """`path`, unless it leads out of `folder`, by a link or otherwise."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise PlayheadError(f"{path} leads out of {folder}. Choose another name, or use the command line.")
    return path


def harmless_checks(checks: Sequence[str]) -> Sequence[str]:
    """`checks`, unless one would run code or read a file that the settings do not name."""
    for check in checks:
        words = (word.strip().lower().replace("-", "_") for word in clean(check).split(":"))
        kind, *value = [*dropwhile("not".__eq__, words)] or [""]
        if value and kind in _COMMAND_LINE_ONLY:
            raise PlayheadError(
                f"A {kind} check reads a file, so it cannot be given here. "
                "Add it under [[evaluators]] in playhead.toml and give its name, or use the command line."
            )
    return checks
