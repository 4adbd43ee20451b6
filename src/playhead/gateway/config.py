"""All that the gateway works out from one version of the settings."""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from playhead.errors import StoreError, did_you_mean
from playhead.evaluators import watched_files
from playhead.gateway.budgets.limits import Budgets
from playhead.gateway.call import CallRefused
from playhead.gateway.prompts import PromptApplier
from playhead.pricing.book import lists_folder
from playhead.settings import ProviderSettings, Settings
from playhead.store.capture_rules import CaptureRules
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot


def list_watched_files(settings: Settings) -> Iterable[Path]:
    """List the files that a `GatewayConfig` is made from, besides the settings file."""
    return lists_folder(settings), *watched_files(settings)


class GatewayConfig:
    """The prompts, budgets, capture rules and prices of one version of the settings. Raises `SettingsError`.

    A call keeps the configuration that it began under, whatever is edited meanwhile.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.snapshot = make_snapshot(settings)
        self.prompting = PromptApplier(settings)
        self.budgets = Budgets(settings)
        self.capture = CaptureRules(settings)
        self.keys = settings.provider_keys
        self._snapshot_id: str | None = None
        self._checked_at = 0.0

    def provider(self, name: str) -> ProviderSettings:
        if (provider := self.settings.providers.get(name)) is None:
            advice = f"{did_you_mean(name, self.settings.providers)} Or add it under [providers] in playhead.toml."
            raise CallRefused(404, "unknown_provider", f"Playhead has no provider named {name[:100]!r}. {advice}")
        return provider

    def snapshot_id(self) -> str | None:
        """The name by which an exchange is priced and scored later. None if the store cannot be written."""
        # Its file is looked at again now and then, since someone may delete the store under a running gateway.
        if self._snapshot_id is None or time.monotonic() > self._checked_at + 1:
            self._checked_at = time.monotonic()
            with contextlib.suppress(OSError, StoreError):
                prepare(self.settings)
                self._snapshot_id = Snapshots(self.settings.store_path).keep(self.snapshot)
        return self._snapshot_id
