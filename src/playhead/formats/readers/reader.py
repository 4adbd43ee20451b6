"""What every format that can be imported has."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from playhead.formats.entries import Entry, Found, Skipped
from playhead.settings import Settings

if TYPE_CHECKING:
    from playhead.formats.inputs import InputFile


class Context(NamedTuple):
    """`prompts` is the folder that `--prompts` names."""

    settings: Settings
    prompts: Path | None = None


class Reader(Protocol):
    """A module with these three names."""

    NAME: str

    def recognises(self, data: Any) -> bool:
        """Whether one of a file's first values is this format's. Never raises."""

    def read(self, entries: Iterator[Entry], file: "InputFile", context: Context) -> Iterator[Found | Skipped]:
        """The calls among all of the file's values: its one document, its lines, or the items of its one array."""
