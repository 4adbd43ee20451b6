"""The prompt registry as live calls use it, with the records as evidence of which old versions were saved."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from playhead.errors import StoreError
from playhead.filters import Filter, Term
from playhead.prompts.archive import PromptVersion
from playhead.prompts.registry import Evidence, Registry
from playhead.prompts.render import RenderedPrompt, render_from
from playhead.prompts.template import Template
from playhead.settings import Settings, load_settings
from playhead.wire.json_values import as_object, parse_object

if TYPE_CHECKING:
    from playhead.store.store import Store

_MOST_RECORDS = 100
_SAME_CALL = timedelta(seconds=5)
_RECHECK_S = 60

_found: dict[tuple[object, ...], tuple[float, Evidence | None]] = {}


def render(
    name: str,
    version: str | None = None,
    variables: Mapping[str, Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
) -> RenderedPrompt:
    """Fill in a prompt from the registry: `client.chat.completions.create(**render("support", variables=...))`.

    `version` is a label or the start of a hash of a text that was saved; by default, today's file.
    Raises `PromptError`.
    """
    settings = load_settings(config)
    return render_from(open_registry(settings, strict=True), settings, name, version, variables or {})


def open_registry(settings: Settings, *, strict: bool = False) -> Registry:
    """A registry that asks the records about a version of which the archive does not say whether it was saved."""
    return Registry(settings, strict=strict, evidence=partial(_find_evidence, settings))


def count_calls(store: "Store", templates: Sequence[Template]) -> Counter[str | None]:
    """The calls made with each template, by its hash."""
    calls: Counter[str | None] = Counter()
    for version in {template.version for template in templates}:
        first, *others = (template for template in templates if template.version == version)
        terms = [f"prompt:{first.name}", f"version:{version}"]
        # The index knows labels alone, so only a label with several texts needs its records read.
        if others:
            calls.update(record.prompt.template_hash for record in store.find(terms, summary=True))
        else:
            calls[first.hash] = store.count(terms)
    return calls


def _find_evidence(settings: Settings, version: PromptVersion) -> Evidence | None:
    """Whether the records show that a version was saved. It is cached, so refused calls do not each read the store."""
    from playhead.store.store import Store

    key = settings.store_path, version.template.name, version.template.hash
    if key not in _found or _found[key][0] < time.monotonic():
        try:
            with Store(settings) as store:
                evidence = _read_evidence(store, version)
        except StoreError:
            evidence = None
        _found[key] = time.monotonic() + _RECHECK_S, evidence
    return _found[key][1]


def _read_evidence(store: "Store", version: PromptVersion) -> Evidence | None:
    """Look at the calls that a gateway rendered. Those from `render` may have been under `override_prompts`."""
    template, first_used = version
    if first_used is None:
        return None
    named = Term("prompt", "=", template.name), Term("version", "=", template.version)
    calls = Filter((*named, Term("time", ">=", first_used - _SAME_CALL))).without_imports()
    earliest = islice(store.oldest_first(calls), _MOST_RECORDS)
    evidence: Evidence | None = None
    for record in chain(earliest, store.find(calls, limit=_MOST_RECORDS, summary=True)):
        asked = store.exchange(record.id).asked if record.prompt.template_hash == template.hash else None
        field = as_object((parse_object(asked.body) or {}).get("playhead")) if asked else {}
        if field and not field.get("version"):
            # In a fleet, the call may have been made from another machine's folder.
            return "likely" if store.settings.store.blobs else "certain"
        if field and not evidence and record.created_at - first_used < _SAME_CALL:
            # A pinned call that was the first to use a text can only have read it from the file.
            before = Filter((*named, Term("kind", "=", "call", negated=True), Term("time", "<=", record.created_at)))
            if all(other.prompt.template_hash != template.hash for other in store.find(before, summary=True)):
                evidence = "likely"
    return evidence
