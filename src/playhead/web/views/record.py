"""One record as its page shows it, with its replays and experiments, in a size that does not grow with the call."""

import json
import re
import shlex
import string
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from playhead.conversation import Message
from playhead.errors import RecordNotFound
from playhead.exchange import Exchange, Headers
from playhead.experiments.diff import diff
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Finding, Kind, findings, kind_of
from playhead.experiments.results import Change, Comparison, DiffSpan
from playhead.experiments.target import is_in_place
from playhead.gateway.headers import for_provider
from playhead.record import Record, Timing
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.text import clipped, short_id
from playhead.web.views.messages import Excerpt, MessageView, Place, excerpt, json_text, message_view
from playhead.wire import APIS
from playhead.wire.failures import advice_for, cause_of
from playhead.wire.masking.credentials import without_keys
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import caveat

BodyName = Literal["request", "response", "asked"]
ValueName = Literal["params", "variables", "tools"]

_OPENING_MESSAGES = 2
_LATEST_MESSAGES = 10
_TIME_SLICES = 120
_LONGEST_FACT = 2000
_MOST_FACTS = 100

_VALUES: dict[ValueName, Callable[[ParsedCall], Any]] = {
    "params": lambda reading: reading.record.execution.params,
    "variables": lambda reading: reading.record.prompt.variables,
    "tools": lambda reading: [
        {field: value for field, value in msgspec.structs.asdict(tool).items() if value is not None}
        for tool in reading.conversation.tools
    ],
}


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
    latest: list[MessageView]
    answer: MessageView
    finish_reason: str | None
    caveat: str | None
    """Says so if the record was rebuilt, and what it lacks."""
    cause: str | None
    advice: dict[str, str]
    """Why the call failed, and what each of its retry and replay classes means."""
    has_vectors: bool
    tool_names: list[str]
    values: dict[ValueName, Excerpt]
    """As JSON text. Those that are empty are left out."""
    arrival: Arrival | None
    replays: int


class BodyView(msgspec.Struct):
    """The start of a body as text, and the address of its exact bytes."""

    name: BodyName
    size: int
    href: str
    preview: Excerpt
    headers: Headers


def record_view(reading: ParsedCall, replays: int) -> RecordView:
    record, count = reading.record, len(reading.conversation.messages)
    values = {name: value for name, read in _VALUES.items() if (value := read(reading))}
    return RecordView(
        record=brief(record),
        opening=message_views(reading, 0, _OPENING_MESSAGES),
        latest=message_views(reading, max(count - _LATEST_MESSAGES, _OPENING_MESSAGES), count),
        answer=message_view(message_at(reading, "answer"), record.id, "answer"),
        finish_reason=_cut_short(reading.answer.finish_reason),
        caveat=_cut_short(caveat(record.source)),
        cause=_cut_short(cause_of(record)),
        advice=advice_for(record),
        has_vectors=APIS[record.api].is_embedding and record.outcome == "ok",
        tool_names=_cut_short([tool.name for tool in reading.conversation.tools]),
        values={name: value_excerpt(reading, name) for name in values},
        arrival=_arrival(record.timing),
        replays=replays,
    )


def brief(record: Record) -> dict[str, Any]:
    """A summary without the parameters, which can hold a whole schema, and with long facts cut short."""
    summary = record.to_dict(summary=True)
    del summary["execution"]["params"]
    return {name: _cut_short(value) for name, value in summary.items()}


def message_views(reading: ParsedCall, start: int, end: int) -> list[MessageView]:
    messages = reading.conversation.messages[start:end]
    return [message_view(message, reading.record.id, place) for place, message in enumerate(messages, start)]


def message_at(reading: ParsedCall, place: Place) -> Message:
    if place == "answer":
        return Message("assistant", reading.answer.parts)
    messages = reading.conversation.messages
    if not 0 <= place < len(messages):
        raise RecordNotFound(f"This record has no message {place}. It has {len(messages)}, numbered from 0.")
    return messages[place]


def value_excerpt(reading: ParsedCall, name: ValueName, start: int = 0) -> Excerpt:
    return excerpt(json_text(_VALUES[name](reading)), f"/api/records/{reading.record.id}/values/{name}", start)


def body_views(exchange: Exchange) -> list[BodyView]:
    """The caller's own request is among them only where the provider was sent another."""
    headers = {"request": exchange.request_headers, "response": exchange.response_headers}
    return [
        BodyView(
            name, len(body), f"/api/records/{exchange.id}/{name}", body_excerpt(exchange, name), headers.get(name, ())
        )
        for name, body in _bodies(exchange).items()
    ]


def body_excerpt(exchange: Exchange, name: BodyName, start: int = 0) -> Excerpt:
    text = body_of(exchange, name).decode("utf-8", "replace")
    return excerpt(text, f"/api/records/{exchange.id}/bodies/{name}", start)


def body_of(exchange: Exchange, name: BodyName) -> bytes:
    """What was `asked` is the request itself, unless the gateway changed it."""
    return _bodies(exchange).get(name, exchange.request)


def _bodies(exchange: Exchange) -> dict[BodyName, bytes]:
    bodies: dict[BodyName, bytes] = {"request": exchange.request, "response": exchange.response}
    if exchange.asked and exchange.asked.body not in (b"", exchange.request):
        bodies["asked"] = exchange.asked.body
    return bodies


def _arrival(timing: Timing) -> Arrival | None:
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


_MOST_REPLAYS = 50
_MOST_CHANGES = 50
_LONGEST_VALUE = 300
_LONGEST_DIFF = 30_000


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


def related(store: Store, record: Record) -> Related:
    replays = store.find(f"replay_of:{record.id}", limit=_MOST_REPLAYS, summary=True)
    mentions = [_mention(result) for result in findings(store=store) if _concerns(store, result, record)]
    return Related([brief(replay) for replay in replays], mentions)


def difference_view(store: Store, old: str, new: str) -> DifferenceView:
    found = diff(old, new, store=store)
    changes = [*found.recipe, *found.tool_calls]
    length = max(sum(len(span.text) for span in spans) for spans in (found.template, found.answer))
    return DifferenceView(
        found.comparison,
        [_change_view(change) for change in changes[:_MOST_CHANGES]],
        list(_start_of(found.template)),
        list(_start_of(found.answer)),
        whole=len(changes) <= _MOST_CHANGES and length <= _LONGEST_DIFF,
    )


def _concerns(store: Store, result: Finding, record: Record) -> bool:
    if isinstance(result, Explanation) and result.record == record.id:
        return True
    return store.count(f"finding:{result.id} {'id' if record.replay_of else 'replay_of'}:{record.id}") > 0


def _mention(result: Finding) -> Mention:
    verdict = result.verdict if result.status == "done" else result.status
    return Mention(result.id, kind_of(result), result.created_at, verdict, result.summary)


def _change_view(change: Change) -> ChangeView:
    old, new = (
        None if value is msgspec.UNSET else clipped(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
        for value in (change.old, change.new)
    )
    return ChangeView(clipped(change.path, _LONGEST_VALUE), old, new)


def _start_of(spans: tuple[DiffSpan, ...]) -> Iterator[DiffSpan]:
    room = _LONGEST_DIFF
    for span in spans:
        yield DiffSpan(span.kind, span.text[:room])
        if (room := room - len(span.text)) <= 0:
            return


_LONGEST_INLINE = 32_000
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
# Bodies are kept without their content coding, and `via` is the gateway's own mark.
_LEFT_OUT = ("content-encoding", "accept-encoding", "via")


class Curl(msgspec.Struct):
    """If `body_file` is set, save the record's request under that name first. The key is read from `key_variable`."""

    command: str
    body_file: str | None
    key_variable: str | None
    masked: bool


def curl_of(exchange: Exchange, settings: Settings) -> Curl:
    exchange = _completed(exchange, settings)
    headers, path = without_keys(for_provider(exchange.request_headers), exchange.path)
    url = shlex.quote(quote(exchange.base_url + path, safe=string.punctuation))
    options = [
        # "name:" alone would have curl remove the header.
        f"--header {shlex.quote(f'{name}: {value}' if value else f'{name};')}"
        for name, value in headers
        if name not in (*_LEFT_OUT, exchange.key_header) and _HEADER_NAME.fullmatch(name) and value.isprintable()
    ]
    variable = _key_variable(exchange, settings) if exchange.key_header else None
    if exchange.key_header == "key":
        url += f'''"{"&" if "?" in path else "?"}key=${variable}"'''
    elif exchange.key_header and _HEADER_NAME.fullmatch(exchange.key_header):
        scheme = "Bearer " if exchange.key_header == "authorization" else ""
        options.append(f'--header "{exchange.key_header}: {scheme}${variable}"')

    text = exchange.request.decode(errors="surrogateescape")
    # A terminal would act on control characters as they are pasted, whatever the quotes around them.
    is_inline = len(exchange.request) <= _LONGEST_INLINE and text.replace("\n", "").isprintable()
    file = None if is_inline else f"request-{short_id(exchange.id)}.json"
    options.append(f"--data-binary {shlex.quote(f'@{file}')}" if file else f"--data-raw {shlex.quote(text)}")
    command = " \\\n  ".join([f"curl --no-buffer --globoff --path-as-is --url {url}", *options])
    return Curl(command, file, variable, exchange.request_masked)


def _completed(exchange: Exchange, settings: Settings) -> Exchange:
    """A rebuilt record does not know how its key was sent, and may not know its address."""
    if not (exchange.source and exchange.source.rebuilt):
        return exchange
    provider = settings.providers.get(exchange.provider)
    return msgspec.structs.replace(
        exchange,
        base_url=exchange.base_url or (provider.base_url if provider else "BASE_URL"),
        key_header=exchange.key_header or APIS[exchange.api].key_header,
    )


def _key_variable(exchange: Exchange, settings: Settings) -> str:
    """A provider's key is not offered to an address that is no longer that provider's."""
    return (is_in_place(exchange, settings) and settings.providers[exchange.provider].api_key_env) or "API_KEY"
