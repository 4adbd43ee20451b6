"""`[[prices]]`: what a model costs, in US dollars per million tokens."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from playhead.errors import SettingsError
from playhead.json_output import plain
from playhead.settings.amounts import parse_amount, parse_day
from playhead.settings.validation import SettingsTable


class RateSettings(SettingsTable, frozen=True, kw_only=True):
    """The rate for each kind of token, as a number or as text such as "$1.50"."""

    input: Any = None
    output: Any = None
    cache_read: Any = None
    cache_write: Any = None
    cache_write_1h: Any = None
    reasoning: Any = None
    input_audio: Any = None
    output_audio: Any = None
    output_image: Any = None
    web_search: Any = None
    """Per thousand searches."""
    file_search: Any = None
    """Per thousand searches."""

    @property
    def rates(self) -> dict[str, str]:
        """The rates that are set, as exact decimals."""
        return {key: plain(parse_amount(value)) for key in _RATES if (value := getattr(self, key)) is not None}

    def _check_values(self, where: str, keys: tuple[str, ...], parse: Callable[[object], object]) -> None:
        for key in keys:
            if (value := getattr(self, key)) is not None:
                try:
                    parse(value)
                except ValueError as error:
                    raise SettingsError(f"{where}.{key}: {str(value)[:60]!r} {error}.") from None


_RATES = RateSettings.__struct_fields__


class TierSettings(RateSettings, frozen=True, kw_only=True):
    """The rates that change, for every token of a call, once its input is longer than `above_tokens`."""

    above_tokens: Annotated[int, Meta(ge=1)]


class PriceSettings(RateSettings, frozen=True, kw_only=True):
    """One model's price. `provider`, `account_group` and `service_tier` each narrow it."""

    model: str
    provider: str | None = None
    account_group: str | None = None
    service_tier: str | None = None
    tiers: tuple[TierSettings, ...] = ()
    effective: Any = None
    checked: Any = None
    source: str | None = None

    def check(self, where: str) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        if not self.model.strip() or "*" in self.model:
            raise SettingsError(f'{where}.model must be the whole name of one model, such as "gpt-5-mini".')
        if self.input is None:
            raise SettingsError(f"{where} has no input price. Add the key input, in US dollars per million tokens.")
        self._check_values(where, _RATES, parse_amount)
        self._check_values(where, ("effective", "checked"), parse_day)
        for number, tier in enumerate(self.tiers):
            tier._check_values(f"{where}.tiers[{number}]", _RATES, parse_amount)
        if len({tier.above_tokens for tier in self.tiers}) < len(self.tiers):
            raise SettingsError(f"{where}.tiers has the same above_tokens twice. Keep one of them.")
