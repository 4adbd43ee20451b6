"""Errors and notes. Each has a code, for programs, and a message that names the cause and the next step, for people.

A message names an option through `option`, so that it is written once and is right in every interface.
"""

import difflib
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

OptionStyle = Callable[[str, str | bool | None], str]
"""How an interface writes an option, given its name in Python and perhaps a value."""


def python_style(name: str, value: str | bool | None) -> str:
    return f"`{name}`" if value is None else f"{name}={value!r}"


def flag_style(name: str, value: str | bool | None) -> str:
    flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
    return f"{flag} {value}" if isinstance(value, str) else flag


_process_style: OptionStyle = python_style
_context_style: ContextVar[OptionStyle | None] = ContextVar("option_style", default=None)


def option(name: str, value: str | bool | None = None) -> str:
    """Writes an option as the caller would give it. Call it when the message is made, never at import.

    `option("force", True)` is `force=True` in Python, a flag at the terminal, a field in the JSON API and a control
    on a page.
    """
    return (_context_style.get() or _process_style)(name, value)


def is_styled(style: OptionStyle) -> bool:
    """Whether options are being written in this style."""
    return (_context_style.get() or _process_style) is style


def set_process_style(style: OptionStyle) -> OptionStyle:
    """Writes options in `style` in every thread, for an interface that owns the process. Returns the old style."""
    global _process_style
    before, _process_style = _process_style, style
    return before


@contextmanager
def option_style(style: OptionStyle) -> Iterator[None]:
    """Writes options in `style` for one request. A thread that works for it must run in a copy of its context."""
    token = _context_style.set(style)
    try:
        yield
    finally:
        _context_style.reset(token)


class Note(NamedTuple):
    """A remark on a result. Results hold the texts as `notes`, and the codes in the same order as `note_codes`."""

    code: str
    text: str


class PlayheadError(Exception):
    """Anything that Playhead raises on purpose. `code` is its class's, unless a more exact one is given."""

    code = "refused"

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        if code:
            self.code = code


class SettingsError(PlayheadError):
    """The settings file cannot be used as it is."""

    code = "invalid_settings"


class FilterError(PlayheadError):
    """A filter cannot be understood."""

    code = "invalid_filter"


class PromptError(PlayheadError):
    """A prompt cannot be found, read or rendered."""

    code = "prompt_error"


class RecordNotFound(PlayheadError):
    """An id names no record, or a prefix names several."""

    code = "record_not_found"


class StoreError(PlayheadError):
    """The store cannot be opened, read or written."""

    code = "store_error"


class FixtureError(PlayheadError):
    """A fixture cannot be found, read or written."""

    code = "fixture_error"


class ReplayRefused(PlayheadError):
    """A record was not sent again, because that would be unsafe or could not work."""

    code = "replay_refused"


class ToolNotRecorded(PlayheadError):
    """A function marked with `@playhead.tool` may not run here, and has no recorded result for its arguments."""

    code = "tool_not_recorded"


class Untranslatable(PlayheadError):
    """A request cannot be put into another API without changing its meaning."""

    code = "untranslatable"


@contextmanager
def log_faults(message: str) -> Iterator[None]:
    """Log an error in place of raising it. Only a foreseen one adds its words, since others may quote a request."""
    try:
        yield
    except PlayheadError as error:
        logging.getLogger("playhead").error("%s %s", message, error)
    except Exception:
        logging.getLogger("playhead").exception(message)


class DecodeFault(NamedTuple):
    """What msgspec found wrong."""

    text: str
    """The fault, without its place."""
    path: str
    """Such as `.reply.headers[0]`, or empty for the whole document."""
    byte: int | None
    missing_key: str | None
    unknown_key: str | None


def parse_decode_error(error: Exception) -> DecodeFault:
    """Split a msgspec error into its parts, which msgspec gives only as text."""
    found = re.fullmatch(
        r"(?:JSON is malformed: )?"
        r"(?P<text>Object missing required field `(?P<missing>\w+)`"
        r"|Object contains unknown field `(?P<unknown>.*?)`|.*?)"
        r"(?: - at `\$(?P<path>[^`]*)`| \(byte (?P<byte>\d+)\))?",
        str(error),
        re.DOTALL,
    )
    assert found
    byte = int(found["byte"]) if found["byte"] else None
    return DecodeFault(found["text"], found["path"] or "", byte, found["missing"], found["unknown"])


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or lists them all when none is near."""
    choices = sorted(known)
    typed = word.lower()[:100]
    begun = [choice for choice in choices if choice.startswith(typed)]
    for among in (begun, choices):
        if nearest := difflib.get_close_matches(typed, among, n=1, cutoff=0.5):
            return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
