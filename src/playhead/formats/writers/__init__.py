"""The formats that can be exported, a module for each."""

from importlib import import_module
from typing import cast

from playhead.errors import PlayheadError, did_you_mean, option
from playhead.formats.writers.writer import Writer

# `batch` comes before `jsonl`, whose suffix is the end of its own.
_MODULES = {"batch": "batch", "csv": "csv", "jsonl": "jsonl", "zip": "session_zip", "har": "har"}


def get_writer(name: str) -> Writer:
    """The writer of a format, named in any letter case."""
    if (module := _MODULES.get(name.strip().lower())) is None:
        raise PlayheadError(f"There is no format {name[:60]!r}. {did_you_mean(name, _MODULES)}")
    return cast(Writer, import_module(f"{__name__}.{module}"))


def find_writer(file_name: str) -> Writer:
    """The writer whose suffix the name ends with, in any letter case."""
    for writer in map(get_writer, _MODULES):
        if f".{file_name.lower()}".endswith(writer.SUFFIX):
            return writer
    suffixes = ", ".join(get_writer(name).SUFFIX for name in _MODULES)
    raise PlayheadError(
        f"The name {file_name!r} does not tell the format. End it with one of {suffixes}, or give {option('format')}."
    )
