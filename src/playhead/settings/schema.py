"""Every setting, with its type and default."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from playhead.errors import SettingsError
from playhead.settings.alerts import AlertSettings
from playhead.settings.budgets import BudgetSettings
from playhead.settings.capture import CaptureSettings
from playhead.settings.evaluators import EvaluatorSettings
from playhead.settings.fixtures import FixtureSettings
from playhead.settings.prices import PriceSettings
from playhead.settings.retention import RetentionSettings
from playhead.settings.routes import RouteSettings
from playhead.settings.section import SettingsTable
from playhead.settings.share import ShareSettings
from playhead.settings.telemetry import TelemetrySettings

Family = Literal["openai", "anthropic", "gemini"]
"""Whose conventions a provider follows."""

MEGABYTE = 1024 * 1024


class StoreSettings(SettingsTable, frozen=True, kw_only=True):
    """`[store]`: where records are kept."""

    path: str = ".playhead"
    database: str | None = None
    """A PostgreSQL URL, for the index."""
    blobs: str | None = None
    """`s3://bucket/prefix`, for the bodies."""
    queue: str | None = None
    """An AMQP URL. Gateways then only upload and announce their calls, and workers index them."""


class ProviderSettings(SettingsTable, frozen=True, kw_only=True):
    """`[providers.NAME]`: one host that serves models."""

    api: Family
    base_url: str
    api_key_env: str | None = None
    api_key_header: str | None = None
    openai_api: Literal["chat", "responses"] | None = None
    """For a host that serves only one of OpenAI's two: routed calls are translated into it."""
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600.0
    account_group: str | None = None
    price_multiplier: Annotated[float, Meta(ge=0, le=1e6)] | None = None

    @property
    def key(self) -> str | None:
        """The provider's own key, if its variable is set."""
        return (self.api_key_env and os.environ.get(self.api_key_env, "").strip()) or None


class ServerSettings(SettingsTable, frozen=True, kw_only=True):
    """`[server]`: what the gateway accepts."""

    allowed_hosts: tuple[str, ...] = ()
    max_body_mb: Annotated[int, Meta(ge=1, le=1024)] = 128
    require_recording: bool = False
    prune_every: str = "1h"
    public_url: str | None = None
    """Where people reach the pages, for links."""
    tokens_file: str | None = None
    """By default, tokens.json in the store's folder."""

    @property
    def max_body_bytes(self) -> int:
        return self.max_body_mb * MEGABYTE


class SimilaritySettings(SettingsTable, frozen=True, kw_only=True):
    """`[similarity]`: what measures how alike two answers are in meaning."""

    model: str | None = None
    """`provider/model` of an embeddings API; `local`; or `none`. By default, the local model if it is installed."""


class PromptSettings(SettingsTable, frozen=True, kw_only=True):
    """`[prompts]`: where prompt files are, and what becomes of a call that uses none."""

    path: str = "prompts"
    bypass: Literal["allow", "warn", "refuse"] = "allow"


class SettingsFile(SettingsTable, frozen=True, kw_only=True):
    """The whole file."""

    store: StoreSettings = StoreSettings()
    providers: dict[str, ProviderSettings] = {}
    routes: dict[str, RouteSettings] = {}
    prompts: PromptSettings = PromptSettings()
    prices: tuple[PriceSettings, ...] = ()
    evaluators: tuple[EvaluatorSettings, ...] | None = None
    """None stands for the default set."""
    budgets: tuple[BudgetSettings, ...] = ()
    alerts: tuple[AlertSettings, ...] = ()
    capture: tuple[CaptureSettings, ...] = ()
    retention: tuple[RetentionSettings, ...] = ()
    server: ServerSettings = ServerSettings()
    similarity: SimilaritySettings = SimilaritySettings()
    fixtures: FixtureSettings = FixtureSettings()
    share: ShareSettings = ShareSettings()
    telemetry: TelemetrySettings = TelemetrySettings()


class Settings(SettingsFile, frozen=True, kw_only=True):
    """The settings in force, and where they came from."""

    root: Path
    """The folder that relative paths start from."""
    file: Path | None = None

    @property
    def store_path(self) -> Path:
        return self.resolve(self.store.path)

    def resolve(self, path: str) -> Path:
        if "\0" in path:
            raise SettingsError(f"The path {path!r} holds a NUL character. Remove it.")
        return self.root / expanded(path)


def expanded(path: str | os.PathLike[str]) -> Path:
    """As a shell reads it: `~name` stays as it is if there is no such user, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
