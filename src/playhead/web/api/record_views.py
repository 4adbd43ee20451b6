"""The routes behind a record's page. No reply grows with the call: long parts are fetched piece by piece."""

import json
import mimetypes
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, pairwise
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, Path, Query, Request, Response

from playhead.conversation import Media, Part
from playhead.errors import PlayheadError, RecordNotFound
from playhead.evaluators.definition import checks_only_form, is_unmeasured
from playhead.exchange import Exchange, Headers
from playhead.experiments.diff import diff_records
from playhead.experiments.explain.results import Explanation, Trigger
from playhead.experiments.findings import Finding, Findings, Kind, findings, kind_of
from playhead.experiments.request_draft import find_media_at_fault
from playhead.experiments.results import Change, Comparison, DiffSpan
from playhead.record import Record, Timing
from playhead.store.store import Store
from playhead.text import clipped
from playhead.threads.history import load_history
from playhead.web.api.records import Bytes
from playhead.web.responses import gives, json_reply
from playhead.web.state import CurrentStore
from playhead.web.views.messages import (
    RASTER_TYPES,
    Excerpt,
    MessageView,
    Place,
    Quotes,
    excerpt,
    find_marked_parts,
    flatten_parts,
    indent_json,
    json_text,
    list_quoted_texts,
    list_shown_parts,
    part_text,
)
from playhead.web.views.record import ShownCall, Sources
from playhead.web.views.votes import Tally, VotesView, tally_votes, votes_view
from playhead.wire import APIS
from playhead.wire.editing import LocatedRequest
from playhead.wire.failures import advice_for, cause_of
from playhead.wire.json_values import clean, decode_media
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import caveat
from playhead.wire.retry import read_retry_after
from playhead.wire.spelling import spell_settings

router = APIRouter(prefix="/records/{record_id}", tags=["Reading"])

Start = Annotated[int, Query(ge=0)]
PartNumber = Annotated[int, Path(ge=0, le=10**9)]
BodyName = Literal["request", "response", "asked"]
ValueName = Literal["params", "variables", "tools"]

_OPENING_MESSAGES = 2
_LATEST_MESSAGES = 10
_MARKED_MESSAGES = 10
_TIME_SLICES = 120
_LONGEST_FACT = 2000
_MOST_FACTS = 100
_MOST_REPLAYS = 50
_MOST_CHANGES = 50
_LONGEST_VALUE = 300
_LONGEST_DIFF = 30_000
_CHOICES_AT_ONCE = 3
_PLACES = r"^(-?[0-9]{1,9}|answer|choice-[0-9]{1,9}|rest-of-request|rest-of-reply)$"


class Arrival(msgspec.Struct):
    """How a reply arrived: its bytes in each of equal `slices` of the time from the call's start to `end_ms`."""

    chunks: int
    end_ms: float
    longest_pause_ms: float | None
    slices: list[int]


class RecordView(msgspec.Struct, kw_only=True):
    """`record` is a summary, with long facts cut short. A long history has a gap between `opening` and `latest`."""

    record: dict[str, Any]
    opening: list[MessageView]
    marked: list[MessageView]
    """Messages in the gap that hold a trigger."""
    latest: list[MessageView]
    answer: MessageView
    choices: list[MessageView]
    """The first few answers after `answer`. The reply has `choice_count` in all."""
    choice_count: int
    sources: Sources
    rest_of_request: MessageView
    rest_of_reply: MessageView
    """Each field with a text that the rest of this view leaves out, as a part named by its path."""
    finish_reason: str | None
    early_end: str | None
    """Says so if the call succeeded, but its answer was cut off or filtered."""
    reasons: list[tuple[str, str]]
    """The provider's further words about a failure or an early end, each after the name of its field."""
    retry_after_s: float | None
    caveat: str | None
    """Says so if the record was rebuilt, and what it lacks."""
    history: str | None
    """Says so if the provider holds earlier messages, and whether they could be rebuilt."""
    cause: str | None
    advice: dict[str, str]
    """Why the call failed, and what each of its retry and replay classes means."""
    has_vectors: bool
    tool_names: list[str]
    values: dict[ValueName, Excerpt]
    """As JSON text. Those that are empty are left out."""
    arrival: Arrival | None
    replays: int
    votes: Tally
    finding: str | None
    triggers: tuple[Trigger, ...]
    """The passages that the experiment `finding` found at fault. The excerpts mark them."""


class BodyView(msgspec.Struct):
    """The start of a body as text, and the address of its exact bytes."""

    name: BodyName
    size: int
    href: str
    preview: Excerpt
    headers: Headers


class Mention(msgspec.Struct):
    """An experiment. One that is not done has its status for a `verdict`."""

    id: str
    kind: Kind
    created_at: datetime
    verdict: str
    summary: str


class Related(msgspec.Struct):
    """Summaries of the newest replays, and the experiments that explained, replayed or made the record."""

    replays: list[dict[str, Any]]
    findings: list[Mention]


class ChangeView(msgspec.Struct):
    """A value that differs, as JSON text. It is null on the side that lacks it."""

    path: str
    old: str | None
    new: str | None


class DifferenceView(msgspec.Struct):
    """The first changes and the start of the word diffs. `whole` is false where any was left out."""

    comparison: Comparison
    changes: list[ChangeView]
    template: list[DiffSpan]
    answer: list[DiffSpan]
    whole: bool
    unmeasured: list[bool]
    """For each of the two answers, whether it passed only checks of its form."""


@router.get("/view", responses=gives(RecordView))
def get_view(store: CurrentStore, record_id: str, finding: str | None = None) -> Response:
    """What a record's page shows first, in a bounded size. `finding` is by default the record's latest explanation."""
    shown = ShownCall(store, record_id, whole=True)
    call, history, choice_count = shown.call, shown.history, len(shown.remainder.choices) + 1
    record, count = call.record, len(call.conversation.messages)
    replays = store.count(f"replay_of:{record.id}")
    found = _find_explanation(store, record, finding) if finding or replays else None
    triggers = found.triggers if found else ()
    quotes = _list_quotes(store, call, found) if found else ()
    messages, latest = call.conversation.messages, max(count - _LATEST_MESSAGES, _OPENING_MESSAGES)
    marked = (place for place in range(_OPENING_MESSAGES, latest) if find_marked_parts(messages[place], quotes))
    view = RecordView(
        record=_summarize(record),
        opening=_message_views(shown, 0, _OPENING_MESSAGES, quotes),
        marked=[shown.view_message(at, quotes=quotes) for at in islice(marked, _MARKED_MESSAGES)],
        latest=_message_views(shown, latest, count, quotes),
        answer=shown.view_message("answer"),
        choices=[shown.view_message(f"choice-{number}") for number in range(2, choice_count + 1)[:_CHOICES_AT_ONCE]],
        choice_count=choice_count,
        sources=shown.view_sources(),
        rest_of_request=shown.view_message("rest-of-request"),
        rest_of_reply=shown.view_message("rest-of-reply"),
        early_end=shown.describe_early_end(),
        reasons=list(shown.list_reasons()),
        retry_after_s=None if record.outcome == "ok" else read_retry_after(shown.exchange, call),
        finish_reason=_cut_short(call.answer.finish_reason),
        caveat=_cut_short(caveat(record.source)),
        history=history.note if history else None,
        cause=_cut_short(cause_of(record)),
        advice=advice_for(record),
        has_vectors=APIS[record.api].is_embedding and record.outcome == "ok",
        tool_names=_cut_short([tool.name for tool in call.conversation.tools]),
        values={
            name: _value_excerpt(record.id, name, text, quotes=quotes) for name, text in _read_values(shown).items()
        },
        arrival=_measure_arrival(record.timing),
        replays=replays,
        votes=tally_votes(record.feedback),
        finding=found.id if found else None,
        triggers=triggers,
    )
    return json_reply(view)


@router.get("/feedback", responses=gives(VotesView))
def get_votes(store: CurrentStore, record_id: str, by: str | None = None) -> Response:
    """The thumbs and comments on a record, and the one that was given `by` a person."""
    return json_reply(votes_view(store.get(record_id).feedback, by))


@router.get("/messages", responses=gives(list[MessageView]))
def list_messages(
    store: CurrentStore, record_id: str, start: Start = 0, limit: Annotated[int, Query(ge=1, le=100)] = 100
) -> Response:
    """The messages that the model read, from number `start`. History that the provider holds is among them."""
    return json_reply(_message_views(ShownCall(store, record_id, whole=True), start, start + limit))


def _read_addressed(store: CurrentStore, record_id: str, request: Request) -> ShownCall:
    """Under `/history`, a message's number counts the messages that the provider holds too."""
    return ShownCall(store, record_id, whole="/history/messages/" in request.url.path)


def _read_place(place: Annotated[str, Path(pattern=_PLACES)]) -> Place:
    return place if place[0].isalpha() else int(place)


Addressed = Annotated[ShownCall, Depends(_read_addressed)]
MessagePlace = Annotated[Place, Depends(_read_place)]


@router.get("/history/messages/{place}", name="get_history_message", responses=gives(MessageView))
@router.get("/messages/{place}", responses=gives(MessageView))
def get_message(addressed: Addressed, place: MessagePlace, start: Start = 0) -> Response:
    """One message from its part number `start`.

    `place` is its number, `answer`, `choice-2` and so on, `rest-of-request` or `rest-of-reply`.
    """
    return json_reply(addressed.view_message(place, start))


@router.get("/history/messages/{place}/parts/{number}", name="get_history_part", responses=gives(Excerpt))
@router.get("/messages/{place}/parts/{number}", responses=gives(Excerpt))
def get_part(addressed: Addressed, place: MessagePlace, number: PartNumber, start: Start = 0) -> Response:
    """The text of one part of a message, from character `start`."""
    part, in_result = _find_part(addressed, place, number)
    address = f"/api/records/{addressed.home}/messages/{place}/parts/{number}"
    return json_reply(excerpt(part_text(part, in_result=in_result), address, start))


@router.get("/history/messages/{place}/parts/{number}/media", name="get_history_media", response_class=Bytes)
@router.get("/messages/{place}/parts/{number}/media", response_class=Bytes)
def get_media(addressed: Addressed, place: MessagePlace, number: PartNumber) -> Response:
    """Media that was sent inline. Only a raster image keeps its type; anything else is a download."""
    part, _ = _find_part(addressed, place, number)
    if not (isinstance(part, Media) and part.data):
        raise RecordNotFound(f"Part {number} holds no inline media. Playhead never fetches a recorded URL.")
    if (data := decode_media(part.data)) is None:
        raise PlayheadError("This media is not valid base64. The record's exact bytes hold it as sent.")
    if (media_type := (part.media_type or "").lower()) in RASTER_TYPES:
        return Response(data, media_type=media_type)
    name = part.kind + (mimetypes.guess_extension(media_type) or ".bin")
    return Bytes(data, headers={"content-disposition": f'attachment; filename="{name}"'})


@router.get("/values/{name}", responses=gives(Excerpt))
def get_value(store: CurrentStore, record_id: str, name: ValueName, start: Start = 0) -> Response:
    """The parameters, the prompt's variables or the tools on offer, as JSON text from character `start`."""
    shown = ShownCall(store, record_id, whole=False)
    return json_reply(_value_excerpt(shown.call.record.id, name, _read_values(shown).get(name, ""), start))


@router.get("/bodies", responses=gives(list[BodyView]))
def list_bodies(store: CurrentStore, record_id: str) -> Response:
    """The headers, size and start of each body."""
    exchange, views = store.exchange(record_id), []
    headers = {"request": exchange.request_headers, "response": exchange.response_headers}
    for name, body in _list_bodies(exchange).items():
        address = f"/api/records/{exchange.id}/{name}"
        views.append(BodyView(name, len(body), address, _body_excerpt(exchange, name), headers.get(name, ())))
    return json_reply(views)


@router.get("/bodies/{name}", responses=gives(Excerpt))
def get_body(store: CurrentStore, record_id: str, name: BodyName, start: Start = 0) -> Response:
    """One body as text, from character `start`."""
    return json_reply(_body_excerpt(store.exchange(record_id), name, start))


@router.get("/asked", response_class=Bytes)
def get_asked(store: CurrentStore, record_id: str) -> Response:
    """The exact bytes that the caller sent, before any route, prompt or translation changed them."""
    return Bytes(_get_body(store.exchange(record_id), "asked"))


@router.get("/related", responses=gives(Related))
def get_related(store: CurrentStore, record_id: str) -> Response:
    """A record's newest replays, and the experiments that it was part of."""
    record = store.get(record_id)
    replays = store.find(f"replay_of:{record.id}", limit=_MOST_REPLAYS, summary=True)
    mentions = [
        Mention(it.id, kind_of(it), it.created_at, it.verdict if it.status == "done" else it.status, it.summary)
        for it in findings(store=store)
        if _concerns(store, it, record)
    ]
    return json_reply(Related([_summarize(replay) for replay in replays], mentions))


@router.get("/difference/{other_id}", responses=gives(DifferenceView))
def get_difference(store: CurrentStore, record_id: str, other_id: str) -> Response:
    """What changed from this record to another. It makes no model call."""
    found = diff_records(store, record_id, other_id)
    changes = [*found.recipe, *found.tool_calls]
    length = max(sum(len(span.text) for span in spans) for spans in (found.template, found.answer))
    view = DifferenceView(
        found.comparison,
        [_change_view(change) for change in changes[:_MOST_CHANGES]],
        list(_clip_spans(found.template)),
        list(_clip_spans(found.answer)),
        whole=len(changes) <= _MOST_CHANGES and length <= _LONGEST_DIFF,
        unmeasured=[is_unmeasured(store.get(id).evaluation.scores) for id in (record_id, other_id)],
    )
    return json_reply(view)


def _summarize(record: Record) -> dict[str, Any]:
    """Summarize a record, with long facts cut short and without the parameters and votes, which can be large."""
    summary = record.to_dict(summary=True)
    del summary["execution"]["params"], summary["feedback"]
    summary["evaluation"]["unmeasured"] = is_unmeasured(record.evaluation.scores)
    for shown, score in zip(summary["evaluation"]["scores"], record.evaluation.scores, strict=True):
        shown["checks_only_form"] = checks_only_form(score)
    return {name: _cut_short(value) for name, value in summary.items()}


def _find_explanation(store: Store, record: Record, finding: str | None) -> Explanation | None:
    """The explanation of this id, or else the record's latest that came to an end."""
    if finding:
        return found if isinstance(found := Findings(store.settings).load(finding), Explanation) else None
    own = (each for each in findings(store=store) if isinstance(each, Explanation) and each.record == record.id)
    return next((each for each in own if each.status == "done"), None)


def _list_quotes(store: Store, call: ParsedCall, found: Explanation) -> Quotes:
    """The texts and the media of the request that are at fault."""
    texts = list_quoted_texts(found)
    parts = (part for message in call.conversation.messages for part, _ in flatten_parts(message.parts))
    media = [part for part in parts if isinstance(part, Media)]
    if not (blamed := find_media_at_fault(found, call.record.id, len(media))):
        return texts
    # A request may hold attachments that a conversation does not show as media, and then the indexes differ.
    request = LocatedRequest(APIS[call.record.api], load_history(store, call.record.id).exchange.request)
    return [*texts, *(media[index] for index in blamed)] if len(request.media) == len(media) else texts


def _message_views(shown: ShownCall, start: int, end: int, quotes: Quotes = ()) -> list[MessageView]:
    places = range(len(shown.call.conversation.messages))[start:end]
    return [shown.view_message(place, quotes=quotes) for place in places]


def _read_values(shown: ShownCall) -> dict[ValueName, str]:
    """The parameters, the variables and the tools as JSON text, without those that are empty."""
    (params, tools), record = spell_settings(shown.call.conversation, shown.exchange), shown.call.record
    if record.capture != "everything":
        params = json_text(record.execution.params)
    use = shown.exchange.prompt
    variables = use.variables.decode(errors="replace") if use and record.prompt.variables else "{}"
    values: dict[ValueName, str] = {"params": params, "variables": variables, "tools": tools}
    return {name: indent_json(clean(text)) for name, text in values.items() if text not in ("{}", "[]")}


def _value_excerpt(id: str, name: ValueName, text: str, start: int = 0, quotes: Quotes = ()) -> Excerpt:
    return excerpt(text, f"/api/records/{id}/values/{name}", start, quotes if name == "tools" else ())


def _body_excerpt(exchange: Exchange, name: BodyName, start: int = 0) -> Excerpt:
    text = _get_body(exchange, name).decode("utf-8", "replace")
    return excerpt(text, f"/api/records/{exchange.id}/bodies/{name}", start)


def _get_body(exchange: Exchange, name: BodyName) -> bytes:
    """Return one body. The one named `asked` is the request itself, unless the gateway changed it."""
    return _list_bodies(exchange).get(name, exchange.request)


def _list_bodies(exchange: Exchange) -> dict[BodyName, bytes]:
    """List the bodies. The caller's own request is among them only where the provider was sent another."""
    bodies: dict[BodyName, bytes] = {"request": exchange.request, "response": exchange.response}
    if exchange.asked and exchange.asked.body not in (b"", exchange.request):
        bodies["asked"] = exchange.asked.body
    return bodies


def _measure_arrival(timing: Timing) -> Arrival | None:
    if not (chunks := timing.chunks):
        return None
    end_ms, slices = max(timing.latency_ms or 0, chunks[-1].at_ms, 1), [0] * _TIME_SLICES
    for chunk in chunks:
        slices[min(int(chunk.at_ms / end_ms * _TIME_SLICES), _TIME_SLICES - 1)] += chunk.size
    longest_pause = max((later.at_ms - earlier.at_ms for earlier, later in pairwise(chunks)), default=None)
    return Arrival(len(chunks), end_ms, longest_pause, slices)


def _cut_short(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cut_short(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cut_short(item) for item in value[:_MOST_FACTS]]
    return f"{value[:_LONGEST_FACT]}…" if isinstance(value, str) and len(value) > _LONGEST_FACT else value


def _concerns(store: Store, result: Finding, record: Record) -> bool:
    if isinstance(result, Explanation) and result.record == record.id:
        return True
    return store.count(f"finding:{result.id} {'id' if record.replay_of else 'replay_of'}:{record.id}") > 0


def _change_view(change: Change) -> ChangeView:
    old, new = (
        None if value is msgspec.UNSET else clipped(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
        for value in (change.old, change.new)
    )
    return ChangeView(clipped(change.path, _LONGEST_VALUE), old, new)


def _clip_spans(spans: tuple[DiffSpan, ...]) -> Iterator[DiffSpan]:
    room = _LONGEST_DIFF
    for span in spans:
        yield DiffSpan(span.kind, span.text[:room])
        if (room := room - len(span.text)) <= 0:
            return


def _find_part(shown: ShownCall, place: Place, number: int) -> tuple[Part, bool]:
    for found in list_shown_parts(shown.get_message(place))[number:]:
        return found
    raise RecordNotFound(f"This message has no part {number}. Parts are numbered from 0.")
