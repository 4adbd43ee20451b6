"""What a translation leaves behind, and what it will not."""

from playhead.errors import Untranslatable
from playhead.wire.apis.base import WireApi
from playhead.wire.json_values import clean

_MAX_LISTED = 100
_MAX_LENGTH = 160


class Losses:
    """The account of one translation."""

    def __init__(self, source: WireApi, target: WireApi) -> None:
        self.source = source
        self.target = target
        self._dropped: dict[str, None] = {}

    @property
    def dropped(self) -> tuple[str, ...]:
        """Each loss, once, in the order found."""
        listed, more = list(self._dropped)[:_MAX_LISTED], len(self._dropped) - _MAX_LISTED
        return (*listed, f"and {more} more") if more > 0 else tuple(listed)

    def drop(self, what: str) -> None:
        self._dropped[clean(what[:_MAX_LENGTH])] = None

    def drop_given(self, **values: object) -> None:
        """List, by name, those of the values that the request set."""
        for name, value in values.items():
            if value is not None:
                self.drop(name)

    def clamp(self, name: str, value: float | None, low: float, high: float) -> float | None:
        """The nearest value that the target takes."""
        if value is None or low <= value <= high:
            return value
        nearest = low if value < low else high
        self.drop(f"{name} {value} (sent as {nearest})")
        return nearest

    def refusal(self, why: str) -> Untranslatable:
        return Untranslatable(
            f"This request cannot be translated to {self.target.name}: {clean(why[: 2 * _MAX_LENGTH])}. "
            f"Send it to a provider that speaks {self.source.name}, or change the request."
        )
