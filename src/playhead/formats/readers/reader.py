"""The interface of a format that can be imported."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from playhead.formats.entries import Entry, FoundCall, Skipped
from playhead.formats.inputs.files import InputFile
from playhead.settings import Settings
from playhead.store.store import Store


class Context(NamedTuple):
    """What a reader may need besides its file. `prompts` is the folder that `--prompts` names."""

    store: Store
    prompts: Path | None = None

    @property
    def settings(self) -> Settings:
        return self.store.settings


class Reader(Protocol):
    """A module with these three names."""

    NAME: str

    def recognises(self, data: Any) -> bool:
        """Whether one of a file's first values is this format's. Never raises."""

    def read(self, entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
        """The calls among all of the file's values: its one document, its lines, or the items of its one array."""
