"""Playhead: a flight recorder and debugger for LLM calls.

`__all__` is the whole public surface. Each name is imported when it is first used, so `import playhead` is quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playhead.client.making import async_http_client, http_client
    from playhead.errors import (
        FilterError,
        FixtureError,
        PlayheadError,
        PromptError,
        RecordNotFound,
        ReplayRefused,
        SettingsError,
        StoreError,
    )
    from playhead.experiments.compare import diff
    from playhead.experiments.explain.results import Explanation
    from playhead.experiments.explain.run import explain
    from playhead.experiments.findings import finding, findings
    from playhead.experiments.impact.results import Impact, ImpactEstimate
    from playhead.experiments.impact.run import impact
    from playhead.experiments.replay import replay
    from playhead.experiments.results import Comparison, Difference, Estimate, ReplayResult
    from playhead.fixtures.promote import Promotion, promote
    from playhead.fixtures.sharing.contract import check_shared
    from playhead.fixtures.sharing.share import share
    from playhead.fixtures.sharing.shared import SharedFixture
    from playhead.fixtures.suite.results import FixtureResult, SuiteEstimate, SuiteResult
    from playhead.formats.exporting import Exported, export
    from playhead.formats.importing import import_records
    from playhead.formats.intake import Imported
    from playhead.ingest.store import Store, open_store
    from playhead.prompts.overrides import override_prompts
    from playhead.prompts.rendered import RenderedPrompt, render
    from playhead.record import Record
    from playhead.server.recording import Recording, recording
    from playhead.server.suite import run_suite
    from playhead.store.statistics import Stats, Totals
    from playhead.upkeep.audit import Audit, audit
    from playhead.upkeep.forget import Forgotten, forget
    from playhead.upkeep.prune import Pruning, prune
    from playhead.upkeep.verify import Verification, verify

_HOMES = {
    "client.making": ("async_http_client", "http_client"),
    "errors": (
        "FilterError",
        "FixtureError",
        "PlayheadError",
        "PromptError",
        "RecordNotFound",
        "ReplayRefused",
        "SettingsError",
        "StoreError",
    ),
    "experiments.compare": ("diff",),
    "experiments.explain.results": ("Explanation",),
    "experiments.explain.run": ("explain",),
    "experiments.findings": ("finding", "findings"),
    "experiments.impact.results": ("Impact", "ImpactEstimate"),
    "experiments.impact.run": ("impact",),
    "experiments.replay": ("replay",),
    "experiments.results": ("Comparison", "Difference", "Estimate", "ReplayResult"),
    "fixtures.sharing.contract": ("check_shared",),
    "fixtures.sharing.share": ("share",),
    "fixtures.sharing.shared": ("SharedFixture",),
    "fixtures.suite.results": ("FixtureResult", "SuiteEstimate", "SuiteResult"),
    "fixtures.promote": ("Promotion", "promote"),
    "formats.exporting": ("Exported", "export"),
    "formats.importing": ("import_records",),
    "formats.intake": ("Imported",),
    "ingest.store": ("Store", "open_store"),
    "prompts.overrides": ("override_prompts",),
    "prompts.rendered": ("RenderedPrompt", "render"),
    "record": ("Record",),
    "server.recording": ("Recording", "recording"),
    "server.suite": ("run_suite",),
    "store.statistics": ("Stats", "Totals"),
    "upkeep.audit": ("Audit", "audit"),
    "upkeep.verify": ("Verification", "verify"),
    "upkeep.forget": ("Forgotten", "forget"),
    "upkeep.prune": ("Pruning", "prune"),
}

__all__ = [
    "Audit",
    "Comparison",
    "Difference",
    "Estimate",
    "Explanation",
    "Exported",
    "FilterError",
    "FixtureError",
    "FixtureResult",
    "Forgotten",
    "Impact",
    "ImpactEstimate",
    "Imported",
    "PlayheadError",
    "Promotion",
    "PromptError",
    "Pruning",
    "Record",
    "RecordNotFound",
    "Recording",
    "RenderedPrompt",
    "ReplayRefused",
    "ReplayResult",
    "SettingsError",
    "SharedFixture",
    "Stats",
    "Store",
    "StoreError",
    "SuiteEstimate",
    "SuiteResult",
    "Totals",
    "Verification",
    "async_http_client",
    "audit",
    "check_shared",
    "diff",
    "explain",
    "export",
    "finding",
    "findings",
    "forget",
    "http_client",
    "impact",
    "import_records",
    "open_store",
    "override_prompts",
    "promote",
    "prune",
    "recording",
    "render",
    "replay",
    "run_suite",
    "share",
    "verify",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
