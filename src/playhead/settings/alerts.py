"""`[[alerts]]`: traffic to watch, and whom to tell when it gets worse."""

import os
from typing import Annotated, Literal, get_args

from msgspec import Meta

from playhead.errors import SettingsError
from playhead.filters import parse_duration
from playhead.settings.validation import SettingsTable, read_duration, read_filter

Measure = Literal["score", "errors", "latency", "cost", "model", "feedback"]

WEB_SCHEMES = ("http://", "https://")
_LIMITS = {"window": ("1m", "1d"), "baseline": ("1h", "90d"), "every": ("1s", "1d")}


class AlertSettings(SettingsTable, frozen=True, kw_only=True):
    """Compares the last `window` of the calls that `where` matches with the `baseline` before it."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    where: str = ""
    watch: Annotated[tuple[Measure, ...], Meta(min_length=1)] = get_args(Measure)
    window: str = "15m"
    baseline: str = "7d"
    every: str = "1m"
    min_calls: Annotated[int, Meta(ge=1)] = 20
    sensitivity: Literal["low", "normal", "high"] = "normal"
    webhook: str | None = None
    webhook_env: str | None = None
    format: Literal["json", "slack"] = "json"
    include_text: bool = False
    max_cost: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    max_calls: Annotated[int, Meta(ge=0, le=1000)] = 100

    @property
    def window_s(self) -> int:
        return _seconds(self.window)

    @property
    def baseline_s(self) -> int:
        return _seconds(self.baseline)

    @property
    def every_s(self) -> int:
        return _seconds(self.every)

    @property
    def has_webhook(self) -> bool:
        return bool(self.webhook or self.webhook_env)

    @property
    def address(self) -> str:
        """The webhook's URL, which is a secret. Empty if its variable is not set."""
        return (self.webhook or os.environ.get(self.webhook_env or "", "")).strip()

    def check(self, where: str) -> None:
        terms = read_filter(self.where, where).terms
        for field, (least, most) in _LIMITS.items():
            if not _seconds(least) <= int(read_duration(getattr(self, field), where).total_seconds()) <= _seconds(most):
                raise SettingsError(f"{where}.{field} is out of range. Choose from {least} to {most}.")
        if any(term.field == "time" for term in terms):
            raise SettingsError(f"{where}.where cannot hold a time. Set `window` and `baseline` instead.")
        if self.webhook and self.webhook_env:
            raise SettingsError(f"{where} has both `webhook` and `webhook_env`. Remove one.")
        if self.webhook and not self.address.lower().startswith(WEB_SCHEMES):
            raise SettingsError(f"{where}.webhook is not a URL. Begin it with https:// or http://.")


def _seconds(duration: str) -> int:
    return int(parse_duration(duration).total_seconds())
