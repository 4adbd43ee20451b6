"""A line of Playhead's own export. Keys may be added, with defaults; any other change needs a new `VERSION`.

The docstrings of the structs are published in docs/export.schema.json.
"""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import asdict

from playhead.exchange import CallerRequest, Exchange, PromptUse
from playhead.record import Record
from playhead.spans import ToolSpan
from playhead.wire.json_values import decode_utf8

VERSION = 1
VERSION_KEY = "playhead_export"

SESSION_LINES, SESSION_README, SESSION_TRANSCRIPT = "session.jsonl", "README.txt", "transcript.md"

Id = Annotated[str, Meta(pattern="^[0-9a-f]{24}$", max_length=24)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Binary(msgspec.Struct, frozen=True):
    """A body that is not UTF-8."""

    base64: bytes


class ExportedCallerRequest(CallerRequest, frozen=True, kw_only=True):
    """The caller's own request, where the gateway sent the provider another."""

    body: str | Binary  # type: ignore[assignment]


class ExportedPrompt(PromptUse, frozen=True, kw_only=True):
    """The registry prompt that the request was rendered from. `variables` is the text of a JSON object, or of null."""

    variables: str | Binary  # type: ignore[assignment]


class ExportedExchange(Exchange, frozen=True, kw_only=True):
    """What crossed the wire, with credentials masked. Times are microseconds. A key that has its default is absent."""

    id: Id
    started_us: Annotated[int, Meta(ge=0)]
    status: Annotated[int, Meta(ge=0, le=999)] | None = None
    latency_us: Count | None = None
    chunks: tuple[tuple[Count, Count], ...] = ()
    request: str | Binary  # type: ignore[assignment]
    response: str | Binary  # type: ignore[assignment]
    asked: ExportedCallerRequest | None = None
    prompt: ExportedPrompt | None = None
    snapshot: Id | None = None


class ExportedTemplate(msgspec.Struct, frozen=True, kw_only=True):
    """The prompt file whose hash is `exchange.prompt.template_hash`."""

    first_used: Annotated[datetime, Meta(tz=True)]
    text: str


class ExportLine(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call. `exchange` is what was kept. `record` is derived from it, and adds its tags, votes, scores and price.

    `snapshot` is the JSON text of the routes, prices and evaluators whose SHA-256 begins with `exchange.snapshot`.
    A large snapshot or template is only on the first line that names it. `spans` are the tools that followed it.
    """

    playhead_export: Annotated[int, Meta(ge=1, le=VERSION)]
    record: Record | None = None
    exchange: ExportedExchange
    snapshot: str | None = None
    template: ExportedTemplate | None = None
    spans: tuple[ToolSpan, ...] = ()


def export_exchange(exchange: Exchange) -> ExportedExchange:
    fields = asdict(exchange)
    fields["request"], fields["response"] = _write_body(exchange.request), _write_body(exchange.response)
    if asked := exchange.asked:
        fields["asked"] = ExportedCallerRequest(**asdict(asked) | {"body": _write_body(asked.body)})
    if prompt := exchange.prompt:
        fields["prompt"] = ExportedPrompt(**asdict(prompt) | {"variables": _write_body(prompt.variables)})
    return ExportedExchange(**fields)


def restore_exchange(exchange: ExportedExchange) -> Exchange:
    fields = asdict(exchange)
    fields["request"], fields["response"] = _read_body(exchange.request), _read_body(exchange.response)
    if asked := exchange.asked:
        fields["asked"] = CallerRequest(**asdict(asked) | {"body": _read_body(asked.body)})
    if prompt := exchange.prompt:
        fields["prompt"] = PromptUse(**asdict(prompt) | {"variables": _read_body(prompt.variables)})
    return Exchange(**fields)


def _write_body(body: bytes) -> Any:
    return Binary(body) if (text := decode_utf8(body)) is None else text


def _read_body(body: str | Binary) -> Any:
    return body.encode() if isinstance(body, str) else body.base64
