"""Turn a record and some changes into the call to send, or refuse. Nothing here reaches a provider."""

from msgspec.structs import replace

from playhead.errors import ReplayRefused
from playhead.exchange import Exchange, Headers, Labels, Origin
from playhead.experiments.changes import Changes
from playhead.experiments.destination import chosen_destination, is_in_place, original_destination
from playhead.experiments.rewrite import rewritten
from playhead.gateway import Call
from playhead.ingest.capture import CaptureRules
from playhead.record import Api, Record
from playhead.settings import Settings
from playhead.text import short_id
from playhead.wire import APIS, Hazard
from playhead.wire.credentials import without_keys
from playhead.wire.documents import dump, parse_object
from playhead.wire.hazards import CUSTOMER_HEADERS, without_customer_billing
from playhead.wire.masking import HEADER_MASK
from playhead.wire.provenance import MODEL, OUTPUT_LIMIT, PROMPT, lacks
from playhead.wire.translate.requests.anthropic import DEFAULT_MAX_TOKENS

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


def plan_replay(
    record: Record,
    exchange: Exchange,
    settings: Settings,
    *,
    changes: Changes,
    key: str | None = None,
    force: bool = False,
) -> Call:
    """The call that sends a record's request again. With no changes, its body is the recorded bytes.

    Only what would bill a customer for it is always left out.
    """
    if exchange.metadata:
        raise ReplayRefused(
            f"Only the metadata of {short_id(record.id)} was kept, so it cannot be sent again. Choose another."
        )
    if lacks(exchange.source, PROMPT) or (exchange.source and not exchange.request):
        raise ReplayRefused("This record lacks the prompt, so there is nothing to send. Record with content turned on.")
    if not force and CaptureRules(settings).level_of(record) != "everything":
        raise ReplayRefused(
            "A capture rule now excludes this call, and a replay would be recorded. Add --force to allow it."
        )
    request = rewritten(_at_own_cost(exchange), changes, settings)
    choice = changes.model or request.model
    if choice and not changes.model and choice not in settings.routes and "/" in choice:
        # As in a live call, a slash in a prompt file's model is part of the model's name.
        choice = f"{exchange.provider}/{choice}"
    if not choice and lacks(exchange.source, MODEL) and "model" not in changes.params:
        raise ReplayRefused("This record does not say which model was called. Add --model PROVIDER/MODEL.")
    target, route = (
        chosen_destination(choice, exchange, settings) if choice else original_destination(exchange, settings)
    )
    if not force:
        _refuse_if_unsafe(record, exchange, request.body)
    headers, path = without_keys(exchange.request_headers, exchange.path)
    is_own = _is_own_request(exchange, settings)
    return Call(
        api=APIS[exchange.api],
        # The gateway keeps the path and all the headers only for the provider that is named here.
        provider=exchange.provider if is_own else "",
        path=path,
        headers=_repeatable(headers),
        body=_with_required_limit(exchange, request.body),
        labels=Labels(scenario=record.scenario, session=record.session, user=record.user, release=record.release),
        origin=Origin(kind="replay", replay_of=record.id, replay_key=key),
        requested_model=None if choice else exchange.requested_model,
        target=target,
        route=route,
        prompt=request.prompt,
        key_header=exchange.key_header,
    )


def _at_own_cost(exchange: Exchange) -> Exchange:
    body = parse_object(exchange.request) or {}
    kept = without_customer_billing(body)
    return exchange if len(kept) == len(body) else replace(exchange, request=dump(kept))


def _is_own_request(exchange: Exchange, settings: Settings) -> bool:
    """Whether the provider may be sent the record's own path and headers."""
    if not is_in_place(exchange, settings):
        return False
    # A rebuilt one may have been written in OpenAI's shape for a provider that never spoke that.
    is_rebuilt = exchange.source and exchange.source.rebuilt
    return not is_rebuilt or settings.providers[exchange.provider].api == APIS[exchange.api].family


def _with_required_limit(exchange: Exchange, body: bytes) -> bytes:
    """Anthropic takes no request without one."""
    if not lacks(exchange.source, OUTPUT_LIMIT) or "max_tokens" in (document := parse_object(body) or {}):
        return body
    return dump(document | {"max_tokens": DEFAULT_MAX_TOKENS})


def hazards_of(api: Api, body: bytes) -> list[Hazard]:
    """What in a request has side effects, or depends on state that may have moved on."""
    return APIS[api].hazards(parse_object(body) or {})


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


def _repeatable(headers: Headers) -> Headers:
    return tuple(
        (name, value)
        for name, value in headers
        if HEADER_MASK not in value and not name.endswith(_ONE_TIME_HEADERS + CUSTOMER_HEADERS)
    )
