"""What a call's record will say, as far as that is known before it is sent."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from playhead.conversation import Conversation
from playhead.gateway.call import Call
from playhead.record import Execution, Prompt, Record
from playhead.settings.routes import RouteSettings
from playhead.wire.scenario import fingerprint


def forecasts(call: Call, conversation: Conversation, routes: Mapping[str, RouteSettings]) -> list[Record]:
    """A record for each place that may answer the call."""
    labels, use, model = call.labels, call.prompt, conversation.model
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
        user=labels.user or conversation.user,
        release=labels.release,
        scenario=labels.scenario or (use.name if use else fingerprint(call.api.name, conversation)),
        tags=labels.tags,
    )
    found = [_sent_to(record, call.target.provider, call.target.model or model)] if call.target else []
    if route := routes.get(call.route or (call.routable and model) or ""):
        found += routed(record, route)
    return found or [record]


def routed(record: Record, route: RouteSettings) -> list[Record]:
    return [_sent_to(record, provider, model) for provider, model in route.places]


def _sent_to(record: Record, provider: str, model: str | None) -> Record:
    return replace(record, execution=replace(record.execution, provider=provider, resolved_model=model))
