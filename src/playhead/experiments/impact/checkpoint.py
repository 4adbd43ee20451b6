"""What an unfinished run needs in order to go on. Its replays are in the store; the rest is here."""

import contextlib
from datetime import datetime
from pathlib import Path

import msgspec

from playhead.errors import StoreError
from playhead.experiments.impact.sampling import StratifiedSample
from playhead.files import report_os_errors

_FOLDER = "unfinished"


class SamplePlan(msgspec.Struct, frozen=True):
    """The finding that a run makes, and the records that it drew."""

    id: str
    created_at: datetime
    draw: StratifiedSample


class ForkTrace(msgspec.Struct, frozen=True):
    """The calls of a fork that has ended, and the one with its final answer, if it got that far."""

    records: tuple[str, ...]
    final: str | None


class Checkpoint:
    """A file with a line for the plan, each slow evaluator's score and each fork. `command` is a digest."""

    def __init__(self, store_path: Path, command: str) -> None:
        self._path = store_path / _FOLDER / f"{command}.jsonl"
        self.scores: dict[str, float] = {}
        self.forks: dict[str, ForkTrace] = {}

    def resume(self) -> SamplePlan | None:
        """The plan of the same command, if it never finished."""
        try:
            first, *rest = self._path.read_bytes().split(b"\n")
            plan = msgspec.json.decode(first, type=SamplePlan)
        except (OSError, msgspec.DecodeError):
            return None
        for line in rest:
            # A killed run may leave half a line.
            with contextlib.suppress(msgspec.DecodeError):
                self._remember(msgspec.json.decode(line, type=dict[str, float | ForkTrace]))
        return plan

    def begin(self, plan: SamplePlan) -> None:
        self._write("wb", msgspec.json.encode(plan))

    def note(self, key: str, value: float | ForkTrace) -> None:
        self._remember({key: value})
        self._write("ab", b"\n" + msgspec.json.encode({key: value}))

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def _remember(self, values: dict[str, float | ForkTrace]) -> None:
        for key, value in values.items():
            if isinstance(value, ForkTrace):
                self.forks[key] = value
            else:
                self.scores[key] = value

    def _write(self, mode: str, data: bytes) -> None:
        with report_os_errors("write", self._path, StoreError):
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._path.open(mode) as file:
                file.write(data)


def journals(store_path: Path) -> list[Path]:
    """The file of each unfinished run."""
    return list((store_path / _FOLDER).glob("*.jsonl"))
