"""`[routes.NAME]`: a model name that stands for several places to send a call."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from playhead.errors import SettingsError, did_you_mean
from playhead.settings.section import SettingsTable


class RouteSettings(SettingsTable, frozen=True, kw_only=True):
    """Each target is `provider/model`, where the model may hold slashes."""

    targets: tuple[str, ...]
    strategy: Literal["failover", "cheapest", "fastest", "weighted"] = "failover"
    weights: tuple[Annotated[float, Meta(ge=0, le=1e9)], ...] = ()
    cooldown_s: Annotated[float, Meta(ge=0, le=86_400)] = 30.0

    @property
    def places(self) -> list[tuple[str, str]]:
        """Each target's provider and model."""
        return [
            (provider.strip(), model.strip()) for provider, _, model in (each.partition("/") for each in self.targets)
        ]

    def check(self, name: str, providers: Collection[str]) -> None:
        if not self.targets:
            raise SettingsError(f'routes.{name}.targets is empty. List at least one, such as "openai/gpt-5-mini".')
        for target, (provider, model) in zip(self.targets, self.places, strict=True):
            if not model:
                raise SettingsError(f"routes.{name}.targets: {target!r} names no model. Write provider/model.")
            if provider not in providers:
                advice = did_you_mean(provider, providers)
                raise SettingsError(f"routes.{name}.targets: no provider is named {provider!r}. {advice}")
        if self.weights and self.strategy != "weighted":
            raise SettingsError(f'routes.{name} has weights, which only strategy = "weighted" uses. Set that too.')
        if self.weights and (len(self.weights) != len(self.targets) or not any(self.weights)):
            raise SettingsError(f"routes.{name}.weights needs a number for each target, and one of them above 0.")
