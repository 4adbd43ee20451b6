"""Turn a record and some changes into the call to send, or refuse. Nothing here reaches a provider."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from playhead.errors import PlayheadError, ReplayRefused
from playhead.exchange import Exchange, Headers, Labels, Origin
from playhead.experiments.destination import missing_key, named_provider, path_at, recorded_provider
from playhead.gateway import Call
from playhead.record import Api, Record
from playhead.settings import Settings
from playhead.wire import APIS, Hazard
from playhead.wire.credentials import without_keys
from playhead.wire.documents import dump, parse_object
from playhead.wire.masking import HEADER_MASK

_PORTABLE_HEADERS = {"content-type", "accept", "user-agent", "anthropic-version", "anthropic-beta", "openai-beta"}
"""Those that suit any provider of the API. The others may name an account."""

_ONE_TIME_HEADERS = (
    *("content-encoding", "content-md5", "content-digest"),
    *("idempotency-key", "request-id", "retry-count", "correlation-id"),
    *("traceparent", "tracestate", "baggage", "trace-id", "traceid", "spanid", "sentry-trace", "b3"),
)
"""How the names end of those that describe one attempt. A provider may answer a repeated one from memory."""

_DO_NOT_REPLAY = {
    "do_not_replay_fix_key_source": "The provider rejected this call's key, and would again. Mend the key",
    "do_not_replay_account_state": "This call failed on the account's quota or billing. Settle that",
}


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    """What to send differently: `provider/model` or a model alone, and parameters, where None removes one."""

    model: str | None = None
    params: Mapping[str, Any] = {}

    def __post_init__(self) -> None:
        for name, value in self.params.items():
            if not all(name.split(".")):
                raise PlayheadError(f"{name!r} names no parameter. Write a name such as seed or reasoning.effort.")
            try:
                json.dumps(value, allow_nan=False, sort_keys=True)
            except (TypeError, ValueError, RecursionError) as error:
                raise PlayheadError(f"The value of {name!r} cannot be sent as JSON ({error}). Give another.") from None


def plan_replay(
    record: Record,
    exchange: Exchange,
    settings: Settings,
    *,
    changes: Changes,
    key: str | None = None,
    force: bool = False,
) -> Call:
    """The call that sends a record's request again. With no changes, its body is the recorded bytes."""
    name, model = _split_model(changes.model)
    if name and model:
        provider = named_provider(name, model, exchange, settings)
    else:
        name, provider = exchange.provider, recorded_provider(exchange, settings)
    moved = (name, provider.base_url) != (exchange.provider, exchange.base_url)

    headers, path = without_keys(exchange.request_headers, exchange.path)
    path, body = _edited(exchange, path_at(provider, exchange) if moved else path, model, changes.params)
    if not force:
        _refuse_if_unsafe(record, exchange, body)
    if (moved or exchange.key_header) and (advice := missing_key(name, provider, used_key=not moved)):
        raise ReplayRefused(advice)

    return Call(
        api=APIS[exchange.api],
        provider=name,
        path=path,
        headers=_repeatable(headers, moved=moved),
        body=body,
        labels=Labels(scenario=record.scenario, session=record.session, user=record.user, release=record.release),
        origin=Origin(kind="replay", replay_of=record.id, replay_key=key),
        requested_model=None if model else exchange.requested_model,
        key_header=None if moved else exchange.key_header,
    )


def hazards_of(api: Api, body: bytes) -> list[Hazard]:
    """What in a request has side effects, or depends on state that may have moved on."""
    return APIS[api].hazards(parse_object(body) or {})


def _split_model(choice: str | None) -> tuple[str | None, str | None]:
    if choice is None:
        return None, None
    first, slash, rest = choice.strip().partition("/")
    if not first or (slash and not rest) or not choice.strip().isprintable():
        raise PlayheadError(f"{choice!r} names no model. Write PROVIDER/MODEL, or MODEL for the same provider.")
    return (first, rest) if slash else (None, first)


def _edited(exchange: Exchange, path: str, model: str | None, params: Mapping[str, Any]) -> tuple[str, bytes]:
    if model is None and not params:
        return path, exchange.request
    body = parse_object(exchange.request)
    if body is None:
        raise ReplayRefused("This request is not a JSON object, so it cannot be changed. Replay it as it is.")
    api, unedited = APIS[exchange.api], dump(body)
    if model:
        path, body = api.with_model(path, body, model)
    for name, value in params.items():
        body = api.with_param(body, name, value)
    edited = dump(body)
    return path, exchange.request if edited == unedited else edited


def _refuse_if_unsafe(record: Record, exchange: Exchange, body: bytes) -> None:
    if advice := _DO_NOT_REPLAY.get(record.replay_class or ""):
        raise ReplayRefused(f"{advice}, then add --force. The record's replay class is {record.replay_class}.")
    if effects := [hazard.reason for hazard in hazards_of(exchange.api, body) if hazard.side_effect]:
        raise ReplayRefused(f"A replay would have side effects. {' '.join(effects)} Add --force to send it anyway.")
    if exchange.request_masked:
        raise ReplayRefused(
            "A credential in this request was masked when it was recorded, so the request cannot be sent as it was. "
            "Add --force to send it with the mask in the credential's place."
        )


def _repeatable(headers: Headers, *, moved: bool) -> Headers:
    return tuple(
        (name, value)
        for name, value in headers
        if HEADER_MASK not in value and (name in _PORTABLE_HEADERS if moved else not name.endswith(_ONE_TIME_HEADERS))
    )
