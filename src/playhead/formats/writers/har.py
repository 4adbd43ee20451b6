"""An HTTP Archive (HAR 1.2), for browsers' tools and proxies. `import` makes the same records from it again."""

from base64 import b64encode
from collections.abc import Iterator
from http.client import responses
from importlib.metadata import version
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from playhead.exchange import Exchange, Headers, header
from playhead.formats.readers.har import OWN_FIELD
from playhead.formats.writers.jsonl import LineWriter
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.record import Record
from playhead.store.store import Store
from playhead.wire.json_values import Object, decode_utf8
from playhead.wire.provenance import describe_lacks

NAME = "har"
SUFFIX = ".har"

_encode = msgspec.json.Encoder().encode


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    file, lines, separator = output.file, LineWriter(store), b"\n"
    creator = _encode({"name": "Playhead", "version": version("playhead")})
    file.write(b'{"log":{"version":"1.2","creator":%b,"entries":[' % creator)
    for record, exchange in with_exchanges(records, store, output):
        rest = replace(exchange, request=b"", response=b"", request_headers=(), response_headers=())
        own = msgspec.Raw(lines.write_line(record, rest).rstrip())
        file.write(separator + _encode(_write_entry(record, exchange) | {OWN_FIELD: own}))
        separator = b",\n"
    file.write(b"\n]}}\n")


def _write_entry(record: Record, exchange: Exchange) -> Object:
    # HAR has no way to say that these are unknown.
    total_us, status = exchange.latency_us or 0, exchange.status or 0
    wait_us = min(exchange.chunks[0][0], total_us) if exchange.chunks else total_us
    query = parse_qsl(exchange.path.partition("?")[2], keep_blank_values=True)
    return {
        "startedDateTime": record.created_at.isoformat(timespec="milliseconds"),
        "time": total_us / 1000,
        "request": {
            "method": "POST",
            "url": exchange.base_url + exchange.path,
            **_write_message(exchange.request_headers),
            "queryString": _write_pairs(tuple(query)),
            "postData": _write_content(exchange.request, exchange.request_headers, "_encoding"),
        },
        "response": {
            "status": status,
            "statusText": responses.get(status, ""),
            **_write_message(exchange.response_headers),
            "content": {
                "size": len(exchange.response),
                **_write_content(exchange.response, exchange.response_headers, "encoding"),
            },
            "redirectURL": "",
        },
        "cache": {},
        "timings": {"send": 0, "wait": wait_us / 1000, "receive": (total_us - wait_us) / 1000},
        "comment": _write_caveats(exchange),
    }


def _write_message(headers: Headers) -> Object:
    """The fields that a request and a reply share. HAR's sizes are those on the wire, which are not kept."""
    return {
        "httpVersion": "HTTP/1.1",
        "cookies": [],
        "headers": _write_pairs(headers),
        "headersSize": -1,
        "bodySize": -1,
    }


def _write_pairs(pairs: Headers) -> list[Object]:
    return [{"name": name, "value": value} for name, value in pairs]


def _write_content(body: bytes, headers: Headers, encoding_field: str) -> Object:
    """Write a body. HAR defines an encoding only for a reply, so a request's goes in a field of Playhead's own."""
    kind = {"mimeType": header(headers, "content-type") or "application/json"}
    if (text := decode_utf8(body)) is not None:
        return kind | {"text": text}
    return kind | {"text": b64encode(body).decode(), encoding_field: "base64"}


def _write_caveats(exchange: Exchange) -> str:
    source = exchange.source
    caveats = {
        "Only its metadata was kept.": exchange.metadata,
        "Its bodies were rebuilt, and are not the bytes that were sent.": source and source.rebuilt,
        f"It lacks {describe_lacks(source) if source else ''}.": source and source.lacks,
        "How long it took is unknown.": exchange.latency_us is None,
    }
    return " ".join([caveat for caveat, applies in caveats.items() if applies])
