"""What a page started and what came of it, kept so that a reload, another tab or a restart finds it again.

A log is a file of JSON Lines: the `Run`, and then its events. Its name starts with a digest of its subject.
"""

import contextlib
import hashlib
import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from playhead.errors import RecordNotFound, StoreError
from playhead.files import report_os_errors, write_whole
from playhead.json_output import to_json
from playhead.settings import Settings
from playhead.wire.json_values import dump
from playhead.wire.masking.mask import mask_body

KEPT_DAYS = 30


class Run(msgspec.Struct, frozen=True):
    """Work that carries on without its page. `about` is what it was asked to do."""

    id: str
    started_at: datetime
    about: dict[str, Any]


class RunLogs:
    """The logs in one store's folder."""

    def __init__(self, settings: Settings) -> None:
        self._folder = settings.store_path / "runs"

    def files(self) -> list[Path]:
        return list(self._folder.glob("*.jsonl"))

    def begin(self, kind: str, subject: str, id: str, about: dict[str, Any]) -> Run:
        """Start a log, and delete those that are past their time."""
        run = Run(id, datetime.now(UTC), about)
        with report_os_errors("write", self._folder, StoreError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_whole(self._path(kind, subject, id), to_json(run) + b"\n")
            for path in self.files():
                with contextlib.suppress(FileNotFoundError):
                    if path.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                        path.unlink()
        return run

    def append(self, kind: str, subject: str, id: str, event: object) -> bool:
        """Add an event. Gives False if the log has been erased or cannot be written."""
        try:
            with self._path(kind, subject, id).open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(to_json(event) + b"\n")
        except OSError:
            return False
        return True

    def read_events(self, id: str, offset: int) -> tuple[list[msgspec.Raw], int]:
        """The whole events from this byte on, and the byte after them."""
        for path in self._folder.glob(f"*-{id}.jsonl"):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                start = file.seek(max(offset - 1, 0)) + len(file.readline())
                *lines, _ = file.read().split(b"\n")
                return list(map(msgspec.Raw, lines)), start + sum(len(line) + 1 for line in lines)
        raise RecordNotFound(f"This result is no longer kept. It was erased, or is over {KEPT_DAYS} days old.")

    def find(self, kind: str, subject: str) -> list[Run]:
        """The runs about a subject, newest first."""
        found = []
        for path in self._folder.glob(self._path(kind, subject, "*").name):
            with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                found.append(msgspec.json.decode(file.readline(), type=Run))
        return sorted(found, key=lambda run: run.started_at, reverse=True)

    def _path(self, kind: str, subject: str, id: str) -> Path:
        return self._folder / f"{hashlib.sha256(to_json([kind, subject])).hexdigest()[:16]}-{id}.jsonl"


def mask_typed(typed: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """What someone typed, with credentials masked so that a log may hold it."""
    return dict(json.loads(mask_body(dump(typed), settings.provider_keys)))


def keep_start(settings: Settings, kind: str, finding_id: str, typed: dict[str, Any]) -> None:
    """Keep how an experiment was started, unless that holds a credential: masked, it would try something else."""
    if mask_typed(typed, settings) == typed:
        RunLogs(settings).begin(kind, finding_id, finding_id, {"finding": finding_id, **typed})


def recall_start(settings: Settings, kind: str, finding_id: str) -> dict[str, Any]:
    runs = RunLogs(settings).find(kind, finding_id)
    return runs[0].about if runs else {}
