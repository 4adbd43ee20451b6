"""What the routes that take calls in have in common."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from msgspec.structs import asdict, replace
from starlette.requests import ClientDisconnect

from playhead.exchange import Headers, header_text
from playhead.formats.entries import FoundCall, Skipped
from playhead.formats.intake import Imported, Importer
from playhead.gateway.codings import Undecodable, decoder
from playhead.gateway.labels import labels_of
from playhead.ingest.capture import asked_by
from playhead.ingest.store import Store
from playhead.wire.documents import MAX_DEPTH, too_deep


class GatewayHost(NamedTuple):
    """The gateway that the site shares a process with: the session of its calls, and how it counts new ones."""

    session: str | None = None
    count_one: Callable[[], None] = lambda: None

    def count_new(self, calls: int) -> None:
        for _ in range(calls):
            self.count_one()


def host_of(request: Request) -> GatewayHost:
    return getattr(request.app.state, "host", GatewayHost())


async def body_of(request: Request, limit: int, advice: str) -> bytes:
    """The body without its content coding. `limit` holds both before and after that is removed."""
    too_large = HTTPException(413, f"The request is larger than the limit of {limit >> 20} MB, decompressed. {advice}")
    if int(request.headers.get("content-length") or 0) > limit:
        raise too_large
    decode, body, received = decoder(request.headers.get("content-encoding")), bytearray(), 0
    try:
        async for data in request.stream():
            received += len(data)
            body += decode(data, limit - len(body)) if decode and data else data
            if max(received, len(body)) > limit:
                raise too_large
    except Undecodable:
        raise HTTPException(400, "The body is not in its Content-Encoding. Send it plain, or as gzip.") from None
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short. Send it again.") from None
    if received and not body:
        raise HTTPException(400, "The compressed body holds nothing, or was cut short. Send it again.")
    return bytes(body)


def json_of(body: bytes) -> Any:
    if too_deep(body):
        raise HTTPException(400, f"The JSON is nested deeper than Playhead's limit of {MAX_DEPTH} levels. Flatten it.")
    try:
        return json.loads(body)
    except ValueError as error:
        raise HTTPException(400, f"The request's body cannot be read: {error}. Send plain JSON in UTF-8.") from None


def take(store: Store, request: Request, items: Iterable[FoundCall | Skipped]) -> tuple[Imported, set[str]]:
    """Store calls, and give the ids of those kept. The request's own `x-playhead-*` headers apply to each."""
    # A `traceparent` here is about the post, and not about the calls in it.
    headers: Headers = tuple(
        (name.decode("latin-1"), header_text(value))
        for name, value in request.headers.raw
        if name.startswith(b"x-playhead-")
    )
    defaults, capture = labels_of(headers, host_of(request).session), asked_by(headers)

    def labelled(found: FoundCall) -> FoundCall:
        own = found.exchange.labels
        tags = tuple(dict.fromkeys(own.tags + defaults.tags))
        labels = replace(defaults, **{name: value for name, value in asdict(own).items() if value} | {"tags": tags})
        return found._replace(exchange=replace(found.exchange, labels=labels))

    intake = Importer(store, live=True, capture=capture)
    intake.take(labelled(item) if isinstance(item, FoundCall) else item for item in items)
    return intake.result(), set(intake.ids)
