"""Everything that Playhead raises on purpose. A message names the cause and the next step."""

import difflib
from collections.abc import Iterable


class PlayheadError(Exception):
    """Anything that Playhead raises on purpose."""


class SettingsError(PlayheadError):
    """The settings file cannot be used as it is."""


class FilterError(PlayheadError):
    """A filter cannot be understood."""


class PromptError(PlayheadError):
    """A prompt cannot be found, read or rendered."""


class RecordNotFound(PlayheadError):
    """An id names no record, or a prefix names several."""


class StoreError(PlayheadError):
    """The store cannot be opened, read or written."""


class FixtureError(PlayheadError):
    """A fixture cannot be found, read or written."""


class ReplayRefused(PlayheadError):
    """A record was not sent again, because that would be unsafe or could not work."""


class Untranslatable(PlayheadError):
    """A request cannot be put into another API without changing its meaning."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or lists them all when none is near."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word.lower()[:100], choices, n=1, cutoff=0.5):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
