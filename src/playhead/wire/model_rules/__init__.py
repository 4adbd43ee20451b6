"""Adapt a request to what its host and model accept."""

import functools
import re
from collections.abc import Collection, Iterator

from playhead.settings import ProviderSettings
from playhead.wire.apis.base import WireApi, common_name, with_value
from playhead.wire.json_values import Object, clean
from playhead.wire.model_rules.hosts import Host, identify_host
from playhead.wire.model_rules.repairs import read_at, remove_at
from playhead.wire.model_rules.table import RULES, Rule

ADAPTED_ADVICE = (
    "A route or a prompt file makes those changes for you. An application that names the model must make them itself."
)
_MAX_LISTED = 100
_MAX_SHOWN = 60


def adapt_request(
    api: WireApi,
    body: Object,
    name: str,
    provider: ProviderSettings,
    model: str,
    *,
    explicit: Collection[str] = (),
    original: Object | None = None,
    is_new_host: bool = False,
    is_generated: bool = False,
) -> tuple[Object, tuple[str, ...]]:
    """Return the body as this model accepts it at the provider `name`, and a phrase for each change.

    The parameters in `explicit` were set by the user, so they may be renamed, but keep their values. `original` is the
    caller's own request to this model, of which the body is an edit. Its faults stay, or the edit would seem to cure
    them. `is_new_host` says that the body was meant for another provider, and `is_generated` that Playhead wrote it, so
    that a mere renaming is not worth listing.
    """
    changes: dict[str, None] = {}
    model = model.lower()
    for rule in _select_rules(api.body_format or api.name, identify_host(name, provider, model), model):
        if rule.is_guess and not (is_new_host or is_generated):
            continue
        is_renaming = rule.rename and not rule.value
        for param in _list_params(rule, body):
            is_explicit = any(_overlaps(each, explicit) for each in (rule.params if rule.repair else (param,)))
            if is_explicit and (rule.is_guess or not is_renaming):
                continue
            changed, phrase = _apply(rule, api, body, param, overwrites=is_explicit)
            if not phrase or (original is not None and not is_explicit and _apply(rule, api, original, param)[1]):
                continue
            body = changed
            if not (is_generated and (is_renaming or param == "stream_options")):
                changes[clean(phrase)] = None
    return body, tuple(changes)[:_MAX_LISTED]


@functools.lru_cache(maxsize=256)
def _select_rules(api: str, host: Host, model: str) -> list[Rule]:
    rules = (rule for rule in RULES if api in (rule.apis or (api,)) and host in (rule.hosts or (host,)))
    return [rule for rule in rules if re.search(rule.models, model[:300])]


def _list_params(rule: Rule, body: Object) -> Iterator[str]:
    """The parameters to apply a rule to. A repair is applied once."""
    if rule.is_allowlist:
        return (name for name in body if name not in rule.params)
    return iter(("",) if rule.repair else rule.params)


def _overlaps(name: str, others: Collection[str]) -> bool:
    return any(f"{name}.".startswith(f"{each}.") or each.startswith(f"{name}.") for each in others) or (
        common_name(name) in others
    )


def _meets_conditions(rule: Rule, api: WireApi, body: Object) -> bool:
    for name, pattern in rule.when.items():
        value = read_at(body, api.locate_param(body, name))
        text = "" if value in (None, []) else "[]" if isinstance(value, list) else str(value)
        if not re.fullmatch(pattern, text):
            return False
    return True


def _apply(rule: Rule, api: WireApi, body: Object, name: str, *, overwrites: bool = False) -> tuple[Object, str | None]:
    """Return the changed body and a phrase for the change, which is None if the body keeps the rule."""
    if not _meets_conditions(rule, api, body):
        return body, None
    if rule.repair:
        repaired = rule.repair.apply(api, body)
        return repaired, None if repaired == body else rule.repair.phrase
    place = [name] if rule.is_allowlist else api.locate_param(body, name)
    if (own := read_at(body, place)) is None and not (rule.is_required or (rule.is_allowlist and name in body)):
        return body, None
    value = rule.value(own) if rule.value else own
    if rule.value and not rule.rename:
        # A user's id is personal, so neither it nor its digest is listed.
        change = (
            "(sent as its hash)" if name.endswith("user_id") else f"{'unset' if own is None else own} (sent as {value})"
        )
        return with_value(body, place, value), None if value == own else f"{name} {change}"
    body = remove_at(body, place)
    if rule.rename and (overwrites or read_at(body, api.locate_param(body, rule.rename)) is None):
        sent = f"{rule.rename} {value}" if rule.value else rule.rename
        return with_value(body, api.locate_param(body, rule.rename), value), f"{name} (sent as {sent})"
    return body, f"{name[:_MAX_SHOWN]} (left out)"
