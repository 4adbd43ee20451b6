"""The call that a live step of a fork makes."""

from collections.abc import Iterable

from msgspec.structs import replace

from playhead.exchange import Exchange
from playhead.experiments.forks.recorded import RecordedRun
from playhead.experiments.request import Changes, Edit, plan_replay
from playhead.gateway import Call
from playhead.threads.thread import Step
from playhead.wire import APIS
from playhead.wire.editing import locate_request
from playhead.wire.json_values import clean


def list_held_edits(exchange: Exchange, edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """The edits whose old text the request holds, once those before them are made."""
    held = []
    request = None
    for edit in edits:
        request = request or locate_request(APIS[exchange.api], exchange.request)
        if found := request.find_replacements(*clean(edit)):
            request = request.apply(found)
            held.append(edit)
    return tuple(held)


def fit_changes(exchange: Exchange, changes: Changes) -> Changes:
    return replace(changes, edits=list_held_edits(exchange, changes.edits))


def plan_step(
    run: RecordedRun,
    step: Step,
    changes: Changes,
    body: bytes | None = None,
    sources: Iterable[str] = (),
    *,
    key: str | None,
    force: bool,
) -> Call:
    """A replay of a step, perhaps with another `body`, which holds text of the records `sources`."""
    exchange, settings = run.exchange(step), run.store.settings
    recorded, exchange = exchange.request, exchange if body is None else replace(exchange, request=body)
    changes = fit_changes(exchange, changes.overriding(step.record, settings))
    call = plan_replay(step.record, exchange, settings, changes=changes, key=key, force=force)
    return add_sources(replace(call, recorded=recorded), sources)


def add_sources(call: Call, sources: Iterable[str]) -> Call:
    """Name the records whose text a call holds, so that `forget` reaches it."""
    return replace(call, origin=replace(call.origin, sources=tuple(dict.fromkeys((*call.origin.sources, *sources)))))
