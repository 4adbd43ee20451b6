"""Filters that decide before a call is made, and so can use only what is known of it then."""

from playhead.errors import FilterError, SettingsError
from playhead.filters import parse_filter

_KNOWN_BEFORE = ("model", "provider", "api", "scenario", "user", "session", "release", "tag", "prompt", "version")
_MARKS_KNOWN_BEFORE = ("stream", "kind")
_REASONS = {"time": "cannot hold a time", "text": "cannot search text (put a value that has spaces in quotes)"}


def check_known_before(filter: str, where: str, subject: str) -> None:
    """`where` is the filter's place in the file, and `subject` what it belongs to, such as "A budget"."""
    try:
        terms = parse_filter(filter).terms
    except FilterError as error:
        raise SettingsError(f"{where}: {error}") from None
    for term in terms:
        if term.field not in _KNOWN_BEFORE + _MARKS_KNOWN_BEFORE:
            reason = _REASONS.get(term.field, f"cannot use {term.field}")
            raise SettingsError(
                f"{where} {reason}. {subject} decides before a call is made, by what is known of it then:"
                f" use {', '.join(_KNOWN_BEFORE)}, is:stream or is:replay."
            )
