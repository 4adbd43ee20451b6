"""Every setting, with its type and default."""

import contextlib
import os
import re
from collections.abc import Callable, Collection
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from playhead.errors import PlayheadError, SettingsError, did_you_mean
from playhead.filters import FIELDS
from playhead.record import Capture
from playhead.settings.alerts import AlertSettings
from playhead.settings.clouds import has_azure_identity, to_global_url, to_regional_url
from playhead.settings.evaluators import EvaluatorSettings
from playhead.settings.prices import PriceSettings
from playhead.settings.validation import SettingsTable, check_known_before, has_moving_time, read_duration, read_filter

MEGABYTE = 1024 * 1024
REGION = r"[a-z]{2,20}(?:-[a-z]{1,20}){1,3}-?[0-9]{1,2}"
"""The pattern of a cloud's region. It is narrow, since a caller's region becomes part of a host's name."""

LogFormat = Literal["plain", "json"]
LogLevel = Literal["info", "warning", "error"]
Family = Literal["openai", "anthropic", "gemini", "bedrock"]
"""Whose conventions a provider follows."""


class StoreSettings(SettingsTable, frozen=True, kw_only=True):
    """`[store]`: where records are kept."""

    path: str = ".playhead"
    database: str | None = None
    """A PostgreSQL URL, for the index."""
    blobs: str | None = None
    """`s3://bucket/prefix`, for the bodies."""
    queue: str | None = None
    """An AMQP URL. Gateways then only upload and announce their calls, and workers index them."""

    def check(self) -> None:
        """Refuse a queue that cannot be used. No message quotes the URL, which may hold a password."""
        if self.queue is None:
            return
        if not _is_amqp(self.queue):
            raise SettingsError(
                'store.queue is not an AMQP URL. Write "amqp://USER:PASSWORD@HOST:PORT/VHOST", or amqps:// for TLS,'
                " with any / ? # or @ in the password percent-encoded."
            )
        if not (self.database and self.blobs):
            raise SettingsError(
                "store.queue needs store.database and store.blobs, which all machines share. Set both, or remove it."
            )


class ProviderSettings(SettingsTable, frozen=True, kw_only=True):
    """`[providers.NAME]`: one host that serves models."""

    api: Family
    base_url: str
    api_key_env: str | None = None
    api_key_header: str | None = None
    credentials: Literal["aws", "google", "azure"] | None = None
    """Lends the credentials that this cloud's library finds to callers, as `api_key_env` lends a key."""
    region: str | None = None
    hosted_by: Literal["google", "azure"] | None = None
    """The cloud behind this address. It is found by itself for those clouds' own hosts."""
    project: str | None = None
    location: str | None = None
    """With `project`, where Vertex AI serves the calls that Playhead addresses."""
    openai_api: Literal["chat", "responses"] | None = None
    """For a host that serves only one of OpenAI's two: routed calls are translated into it."""
    gemini_api: Literal["generate-content", "interactions"] | None = None
    """The same for Gemini's two."""
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600.0
    account_group: str | None = None
    price_multiplier: Annotated[float, Meta(ge=0, le=1e6)] | None = None

    @property
    def key(self) -> str | None:
        """The provider's own key, if its variable is set."""
        return (self.api_key_env and os.environ.get(self.api_key_env, "").strip()) or None

    @property
    def cloud(self) -> str | None:
        """The cloud whose library gives credentials where there is no key."""
        return self.credentials or self.hosted_by or {"bedrock": "aws"}.get(self.api)

    def finds_credentials(self, key_header: str | None = None) -> bool:
        """Whether its cloud's library is asked where there is no key. `key_header` is where the call once had one."""
        if self.credentials or not self.hosted_by:
            return self.cloud is not None
        if self.hosted_by == "google":
            return key_header in (None, "authorization")
        # Most of Azure's users have a key, and one who forgot to set it should be told so.
        return key_header == "authorization" or not (key_header or self.api_key_env) or has_azure_identity()

    def for_path(self, path: str) -> "ProviderSettings":
        """This provider at the host that serves a path, which at Vertex AI depends on the path's location."""
        return replace(self, base_url=to_regional_url(self.base_url, path)) if self.hosted_by == "google" else self

    def in_region(self, region: str | None) -> "ProviderSettings":
        """This provider with any `{region}` in its base URL filled in."""
        if region is None or "{region}" not in self.base_url:
            return self
        return replace(self, base_url=self.base_url.replace("{region}", region), region=region)

    def region_in(self, base_url: str) -> str | None:
        """The region in which this provider has that base URL, if its own holds `{region}`."""
        found = re.fullmatch(re.escape(self.base_url).replace(r"\{region\}", f"({REGION})"), base_url)
        return found[1] if found and found.groups() else None

    def serves(self, base_url: str) -> bool:
        """Whether this is the provider's base URL, in some region."""
        return self.in_region(self.region_in(base_url)).base_url in (base_url, to_global_url(base_url))


class RouteSettings(SettingsTable, frozen=True, kw_only=True):
    """`[routes.NAME]`: the models that may serve a call. Each target is `provider/model`."""

    targets: tuple[str, ...]
    strategy: Literal["failover", "cheapest", "fastest", "weighted"] = "failover"
    weights: tuple[Annotated[float, Meta(ge=0, le=1e9)], ...] = ()
    cooldown_s: Annotated[float, Meta(ge=0, le=86_400)] = 30.0

    @property
    def places(self) -> list[tuple[str, str]]:
        """Each target's provider and model."""
        return [_split_model(target) for target in self.targets]

    def check(self, name: str, providers: Collection[str]) -> None:
        if not self.targets:
            raise SettingsError(f'routes.{name}.targets is empty. List at least one, such as "openai/gpt-5-mini".')
        for target in self.targets:
            parse_model(target, providers, lambda why: SettingsError(f"routes.{name}.targets: {why}"))
        if self.weights and self.strategy != "weighted":
            raise SettingsError(f'routes.{name} has weights, which only strategy = "weighted" uses. Set that too.')
        if self.weights and (len(self.weights) != len(self.targets) or not any(self.weights)):
            raise SettingsError(f"routes.{name}.weights needs a number for each target, and one of them above 0.")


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


class PromptSettings(SettingsTable, frozen=True, kw_only=True):
    """`[prompts]`: where prompt files are, and what becomes of a call that uses none."""

    path: str = "prompts"
    bypass: Literal["allow", "warn", "refuse"] = "allow"


class BudgetSettings(SettingsTable, frozen=True, kw_only=True):
    """Once the calls that `where` matches have cost `limit_usd` in a period, `action` applies to the next ones."""

    name: str | None = None
    where: str = ""
    limit_usd: Annotated[float, Meta(ge=0, le=1e12)]
    period: Literal["day", "month"]
    per: Literal["user", "session", "scenario"] | None = None
    """Gives each value of this field the whole limit."""
    action: Literal["warn", "downgrade", "block"] = "block"
    to: str | None = None

    @property
    def title(self) -> str:
        return self.name or self.where.strip() or "all calls"

    @property
    def limit(self) -> Decimal:
        return Decimal(str(self.limit_usd))

    def check(self, where: str, routes: Collection[str]) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        check_known_before(self.where, f"{where}.where", "A budget")
        if self.action != "downgrade":
            if self.to is not None:
                raise SettingsError(f'{where} has `to`, which only action = "downgrade" uses. Set that too.')
        elif self.to is None:
            raise SettingsError(f'{where} has nowhere to downgrade to. Name a route, as in to = "cheap".')
        elif self.to not in routes:
            advice = f"{did_you_mean(self.to, routes)} A route is defined under [routes.NAME]."
            raise SettingsError(f"{where}.to: no route is named {self.to!r}. {advice}")


class CaptureSettings(SettingsTable, frozen=True, kw_only=True):
    """`[[capture]]`: how much of a call is kept. The first rule that matches decides; with none, everything is."""

    where: str = ""
    keep: Capture

    def check(self, where: str) -> None:
        check_known_before(self.where, f"{where}.where", "A capture rule", allows_metadata=True)


class FixtureSettings(SettingsTable, frozen=True, kw_only=True):
    """`[fixtures]`: where fixtures and cases are, and how a request is matched with one."""

    path: str = "tests/fixtures"
    cases: str = "cases"
    ignore_fields: tuple[str, ...] = ()
    """Dotted paths, in which `*` is any key or index, or bare names that count at any depth."""
    ignore_patterns: tuple[str, ...] = ()
    """Regular expressions, or ready names such as `date` and `uuid`."""
    timing: bool = False
    """Whether a reply takes as long as it did."""
    allow_hosts: tuple[str, ...] = ()
    """Hosts, with or without a port, whose requests are never taken for model calls."""


class ShareSettings(SettingsTable, frozen=True, kw_only=True):
    """`[share]`: the names that may be shared. Each is a whole name; models and hosts match in any letter case."""

    models: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    providers: tuple[str, ...] = ()
    account_groups: tuple[str, ...] = ()
    error_codes: tuple[str, ...] = ()


class TelemetrySettings(SettingsTable, frozen=True, kw_only=True):
    """`[telemetry]`: logs and OpenTelemetry export. Nothing is sent anywhere unless an endpoint is named."""

    otlp_endpoint: str | None = None
    otlp_headers_env: str | None = None
    """The variable that holds the collector's headers, as `name=value` pairs between commas."""
    log_format: LogFormat = "plain"
    log_level: LogLevel = "warning"

    def check(self) -> None:
        """Raise SettingsError for what types alone cannot rule out."""
        if self.otlp_endpoint and not self.otlp_endpoint.lower().startswith(("http://", "https://")):
            raise SettingsError('telemetry.otlp_endpoint is not an HTTP address. Write it as "http://localhost:4318".')


class RetentionSettings(SettingsTable, frozen=True, kw_only=True):
    """`[[retention]]`: how long records are kept. The first rule that matches decides; with none, a record stays."""

    where: str = ""
    after: str | None = None
    sample: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The share kept past that age."""
    keep: Literal["forever"] | None = None

    def check(self, where: str) -> None:
        """Raise SettingsError for what types alone cannot rule out. `where` is this entry's place in the file."""
        _check_retention_filter(self.where, f"{where}.where")
        if self.keep:
            if self.after is not None or self.sample is not None:
                raise SettingsError(f'{where} has keep = "forever", so `after` and `sample` cannot apply. Choose one.')
        elif self.after is None:
            raise SettingsError(f'{where} does not say how long to keep. Add after = "7d", or keep = "forever".')
        else:
            read_duration(self.after, f"{where}.after")


class SimilaritySettings(SettingsTable, frozen=True, kw_only=True):
    """`[similarity]`: what measures how alike two answers are in meaning."""

    model: str | None = None
    """`provider/model` of an embeddings API; `local`; or `none`. By default, the local model if it is installed."""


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

    @property
    def provider_keys(self) -> tuple[str, ...]:
        """The providers' keys that are set. They are masked in everything that is kept."""
        return tuple([key for provider in self.providers.values() if (key := provider.key)])

    def targets_of(self, choice: str) -> list[tuple[str, str]]:
        """The provider and model of each target of a route, or of one `provider/model`."""
        return self.routes[choice].places if choice in self.routes else [_split_model(choice)]

    def resolve(self, path: str) -> Path:
        if "\0" in path:
            raise SettingsError(f"The path {path!r} holds a NUL character. Remove it.")
        return self.root / expand_home(path)


def parse_model(
    choice: str, providers: Collection[str], error: Callable[[str], Exception] = PlayheadError
) -> tuple[str, str]:
    """Split `provider/model`, where the model may hold slashes. `error` makes the exception from its message."""
    provider, model = _split_model(choice)
    if not (provider and model):
        raise error(f"{choice[:200]!r} names no model of a provider. Write provider/model, such as openai/gpt-5-mini.")
    if provider not in providers:
        raise error(f"No provider is named {provider[:100]!r}. {did_you_mean(provider, providers)}")
    return provider, model


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand `~` as a shell does: `~name` stays as it is if there is no such user, where pathlib would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _split_model(choice: str) -> tuple[str, str]:
    provider, _, model = choice.partition("/")
    return provider.strip(), model.strip()


def _check_retention_filter(filter: str, where: str) -> None:
    for text in (str(term.value) for term in read_filter(filter, where).terms if term.field == "text"):
        # As a search it would match nothing, and the next rule would remove what this one was meant to keep.
        if text.startswith(("-", "!")) and text[1:].partition(":")[0].lower() in FIELDS:
            raise SettingsError(f"{where} would search for the text {text!r}. To negate it, write not:{text[1:]}.")
    if has_moving_time(filter):
        raise SettingsError(
            f"{where} holds a time that moves, so a record would pass from one rule to another."
            ' Give the age as after = "7d", or write a date such as 2026-11-02.'
        )


def _is_amqp(url: str) -> bool:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in ("amqp", "amqps") and bool(parts.hostname) and parts.port != 0 and "@" not in parts.path
    return False
