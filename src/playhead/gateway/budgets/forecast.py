"""What a call's record will say, as far as that is known before it is sent."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import cast

from msgspec.structs import replace

from playhead.conversation import Conversation
from playhead.exchange import Labels
from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.call import Call
from playhead.record import Api, Execution, Prompt, Record
from playhead.settings.routes import RouteSettings
from playhead.wire.scenario import fingerprint


def forecasts(
    call: Call, labels: Labels, conversation: Conversation, routes: Mapping[str, RouteSettings]
) -> list[Record]:
    """A record for each place that may answer the call."""
    use, model = call.prompt, conversation.model
    record = Record(
        id="",
        created_at=datetime.now(UTC),
        api=call.api.name,
        kind=call.origin.kind,
        outcome="ok",
        prompt=Prompt(name=use.name, version=use.version, hash="") if use else Prompt(hash=""),
        execution=Execution(
            requested_model=call.requested_model or model,
            resolved_model=model,
            provider=call.provider,
            stream=conversation.stream,
        ),
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or (use.name if use else fingerprint(call.api.name, conversation)),
        tags=labels.tags,
    )
    found = [_sent_to(record, call.target.provider, call.target.model or model)] if call.target else []
    if route := routes.get(call.route or (call.routable and model) or ""):
        found += routed(record, route)
    return found or [record]


def forecast_relayed(request: RelayedRequest, labels: Labels) -> Record:
    """The same for a request that leaves no record, so that a budget's filter can be tried on it."""
    model = request.model
    return Record(
        id="",
        created_at=datetime.now(UTC),
        api="openai-responses" if "/responses/" in request.endpoint else cast(Api, "other"),
        kind="call",
        outcome="ok",
        prompt=Prompt(hash=""),
        execution=Execution(
            requested_model=model, resolved_model=model, provider=request.provider, stream=request.is_stream
        ),
        session=labels.session,
        user=labels.user,
        release=labels.release,
        scenario=labels.scenario or "",
        tags=labels.tags,
    )


def routed(record: Record, route: RouteSettings) -> list[Record]:
    return [_sent_to(record, provider, model) for provider, model in route.places]


def _sent_to(record: Record, provider: str, model: str | None) -> Record:
    return replace(record, execution=replace(record.execution, provider=provider, resolved_model=model))
