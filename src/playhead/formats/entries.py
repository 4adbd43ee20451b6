"""What a reader is given, and what it gives back."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from playhead.errors import PlayheadError
from playhead.exchange import Exchange, stable_id
from playhead.record import Cost, Score
from playhead.spans import ToolSpan
from playhead.votes import Feedback

Steps = tuple[str | int, ...]

_ODD_FIELD = (PlayheadError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Entry(NamedTuple):
    """A JSON value, or a part of one, with its place in its file. From YAML it may also hold bytes or times."""

    data: Any
    file: str
    locate: Callable[[Steps], int]
    steps: Steps = ()

    @property
    def line(self) -> int:
        """The line number. It is found only on request, since that can mean parsing the file again."""
        return self.locate(self.steps)

    def at(self, *steps: str | int) -> "Entry":
        """The part under these keys and positions. Its `data` is None if there is none."""
        data = self.data
        for step in steps:
            if isinstance(step, str):
                data = data.get(step) if isinstance(data, dict) else None
            else:
                data = data[step] if isinstance(data, list) and step < len(data) else None
        return Entry(data, self.file, self.locate, self.steps + steps)

    def each(self, *steps: str | int) -> Iterator["Entry"]:
        """The items of the array at `steps`; none if there is no array."""
        array = self.at(*steps)
        if isinstance(array.data, list):
            yield from map(array.at, range(len(array.data)))


class FoundCall(NamedTuple):
    """A call that a reader found, not yet masked. Its `tags` and `scores`, if given, replace the derived ones."""

    exchange: Exchange
    entry: Entry
    tags: tuple[str, ...] | None = None
    scores: tuple[Score, ...] | None = None
    cost: Cost | None = None
    """What it cost in another store, whose price row it keeps."""
    faults: tuple[str, ...] = ()
    """The reasons why parts that came with it were left out."""
    spans: tuple[ToolSpan, ...] = ()
    feedback: tuple[Feedback, ...] = ()
    """The runs of tools that followed it."""


class Skipped(msgspec.Struct, frozen=True):
    """An entry, or a whole file, that gave no record. It is a `fault` unless it never held a model call."""

    file: str
    line: int | None
    reason: str
    fault: bool = True


class Unreadable(PlayheadError):
    """An entry or a file cannot be read. The message is a reason, like "it has no response", and quotes nothing."""


class NoCall(Unreadable):
    """An entry is sound, but is not a model call."""


def skip_entry(entry: Entry, error: Unreadable) -> Skipped:
    return Skipped(entry.file, entry.line, str(error), fault=not isinstance(error, NoCall))


def convert_entry(entry: Entry, convert: Callable[[Entry], Exchange | FoundCall]) -> FoundCall | Skipped:
    """Convert one entry. If that fails, the entry is skipped and the import goes on."""
    try:
        made = convert(entry)
    except Unreadable as error:
        return skip_entry(entry, error)
    except _ODD_FIELD as error:
        return Skipped(entry.file, entry.line, f"a field has a form that Playhead cannot read ({type(error).__name__})")
    return made if isinstance(made, FoundCall) else FoundCall(made, entry)


class RepeatCounter:
    """Gives separate ids to calls in one file that nothing tells apart, such as retries."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def make_unique(self, id: str) -> str:
        """Return the id itself the first time, and a new id for each repeat."""
        self._seen[id] += 1
        return id if self._seen[id] == 1 else stable_id(id, self._seen[id])
