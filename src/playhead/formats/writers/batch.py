"""The requests as input for OpenAI's Batch API, which takes one endpoint and one model in a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import BinaryIO

from playhead.errors import Untranslatable
from playhead.exchange import Exchange
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.ingest.store import Store
from playhead.record import Record
from playhead.wire import APIS
from playhead.wire.documents import Object, dump, parse_object
from playhead.wire.provenance import PROMPT, REQUEST_BODY, lacks
from playhead.wire.translate.requests import translate_request

NAME = "batch"
SUFFIX = ".batch.jsonl"

MAX_REQUESTS = 50_000
"""Each input of an embeddings request counts as one."""
MAX_BYTES = 200_000_000
_MAX_OPEN = 64

_ENDPOINTS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "openai-embeddings": "/v1/embeddings",
}
_LIVE_ONLY = ("stream", "stream_options", "background")


class _Unfit(Exception):
    """Why a record cannot be a line of a batch."""


@dataclass
class _Part:
    name: str
    requests: int = 0
    size: int = 0


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    names = chain([""], map(str, count(2)))
    parts: dict[tuple[str, str], _Part] = {}
    files: dict[str, BinaryIO] = {}
    for record, exchange in with_exchanges(records, store, output):
        try:
            url, body = _request(record, exchange)
        except _Unfit as unfit:
            output.leave_out(record, str(unfit))
            continue
        line = dump({"custom_id": record.id, "method": "POST", "url": url, "body": body}) + b"\n"
        requests = _inputs(body) if exchange.api == "openai-embeddings" else 1
        if requests > MAX_REQUESTS or len(line) > MAX_BYTES:
            output.leave_out(record, "its request is larger than a batch may be")
            continue
        part = parts.get((url, body["model"]))
        if part is None or part.requests + requests > MAX_REQUESTS or part.size + len(line) > MAX_BYTES:
            part = parts[url, body["model"]] = _Part(next(names))
        part.requests += requests
        part.size += len(line)
        if part.name not in files:
            if len(files) == _MAX_OPEN:
                files.popitem()[1].close()
            files[part.name] = output.open(part.name)
        files[part.name].write(line)


def _request(record: Record, exchange: Exchange) -> tuple[str, Object]:
    """The endpoint and the body."""
    if record.capture != "everything":
        raise _Unfit("only its metadata was kept")
    if lacks(exchange.source, PROMPT, REQUEST_BODY):
        raise _Unfit("it was imported without its prompt")
    if (body := parse_object(exchange.request)) is None:
        raise _Unfit("its request is not a JSON object")
    # Azure and Gemini name the model in the path.
    if (model := APIS[exchange.api].model_of(exchange.path, body) or record.execution.resolved_model) is None:
        raise _Unfit("its request names no model")
    if exchange.api not in _ENDPOINTS:
        return _ENDPOINTS["openai-chat"], _as_chat(exchange, body, model)
    kept = {key: value for key, value in body.items() if key not in _LIVE_ONLY}
    return _ENDPOINTS[exchange.api], kept | {"model": model}


def _as_chat(exchange: Exchange, body: Object, model: str) -> Object:
    try:
        translated = translate_request(APIS[exchange.api], exchange.path, body, APIS["openai-chat"], model)
    except Untranslatable:
        raise _Unfit(f"its {exchange.api} request has no equivalent in OpenAI's chat API") from None
    if translated.dropped:
        raise _Unfit(f"OpenAI's chat API has no place for part of its {exchange.api} request")
    return translated.body


def _inputs(body: Object) -> int:
    """A list of numbers is the tokens of one input."""
    inputs = body.get("input")
    return len(inputs) if isinstance(inputs, list) and inputs and not isinstance(inputs[0], int) else 1
