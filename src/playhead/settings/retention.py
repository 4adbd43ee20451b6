"""`[[retention]]`: how long some of the records are kept."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta

from playhead.errors import FilterError, SettingsError
from playhead.filters import FIELDS, parse_duration, parse_filter
from playhead.settings.section import SettingsTable


class RetentionSettings(SettingsTable, frozen=True, kw_only=True):
    """The first rule that matches a record decides. With none, the record is kept."""

    where: str = ""
    after: str | None = None
    sample: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The share kept past that age."""
    keep: Literal["forever"] | None = None

    def check(self, where: str) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        _check_filter(self.where, f"{where}.where")
        if self.keep:
            if self.after is not None or self.sample is not None:
                raise SettingsError(f'{where} has keep = "forever", so `after` and `sample` cannot apply. Choose one.')
        elif self.after is None:
            raise SettingsError(f'{where} does not say how long to keep. Add after = "7d", or keep = "forever".')
        else:
            checked_duration(self.after, f"{where}.after")


def checked_duration(text: str, where: str) -> timedelta:
    try:
        return parse_duration(text)
    except FilterError as error:
        raise SettingsError(f"{where}: {error}") from None


def _check_filter(filter: str, where: str) -> None:
    now = datetime.now(UTC)
    try:
        parsed, tomorrow = parse_filter(filter, now=now), parse_filter(filter, now=now + timedelta(days=1))
    except FilterError as error:
        raise SettingsError(f"{where}: {error}") from None
    for text in (str(term.value) for term in parsed.terms if term.field == "text"):
        # As a search it would match nothing, and the next rule would remove what this one was meant to keep.
        if text.startswith(("-", "!")) and text[1:].partition(":")[0].lower() in FIELDS:
            raise SettingsError(f"{where} would search for the text {text!r}. To negate it, write not:{text[1:]}.")
    if parsed != tomorrow:
        raise SettingsError(
            f"{where} holds a time that moves, so a record would pass from one rule to another."
            ' Give the age as after = "7d", or write a date such as 2026-11-02.'
        )
