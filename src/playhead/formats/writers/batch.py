"""The requests as input for OpenAI's Batch API, which takes one endpoint and one model in a file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from playhead.errors import Untranslatable
from playhead.exchange import Exchange
from playhead.formats.writers.writer import Output, with_exchanges
from playhead.record import Record
from playhead.store.store import Store
from playhead.wire import APIS, DEFAULT_API
from playhead.wire.json_values import Object, dump, parse_object
from playhead.wire.provenance import PROMPT, REQUEST_BODY, lacks
from playhead.wire.side_effects import without_customer_billing
from playhead.wire.translate.requests import translate_request

NAME = "batch"
SUFFIX = ".batch.jsonl"

MAX_REQUESTS = 50_000
"""Each input of an embeddings request counts as one."""
MAX_BYTES = 200_000_000

_LIVE_ONLY = ("stream", "stream_options", "background", "background_options")
_LINE_START = re.compile(rb'\{"custom_id":"[0-9a-f]{24}","method":"POST","url":"/v1/[a-z/]+","body":\{')


class _NotBatchable(Exception):
    """Why a record cannot be a line of a batch."""


@dataclass
class _BatchFile:
    number: int
    requests: int = 0
    size: int = 0


def write(records: Iterator[Record], store: Store, output: Output) -> None:
    numbers = count(1)
    parts: dict[tuple[str, str], _BatchFile] = {}
    for record, exchange in with_exchanges(records, store, output):
        try:
            url, body = _prepare_request(record, exchange)
        except _NotBatchable as unfit:
            output.leave_out(record, str(unfit))
            continue
        line = dump({"custom_id": record.id, "method": "POST", "url": url, "body": body}) + b"\n"
        api = APIS[exchange.api]
        requests = max(1, len(api.read_request("", body).messages)) if api.is_embedding else 1
        if requests > MAX_REQUESTS or len(line) > MAX_BYTES:
            output.leave_out(record, "its request is larger than a batch may be")
            continue
        part = parts.get((url, body["model"]))
        if part is None or part.requests + requests > MAX_REQUESTS or part.size + len(line) > MAX_BYTES:
            part = parts[url, body["model"]] = _BatchFile(next(numbers))
        part.requests += requests
        part.size += len(line)
        if part.number == 1:
            output.file.write(line)
        else:
            output.add_to_part(part.number, line)


def is_part(path: Path) -> bool:
    """Whether every line of a file is one that `write` makes."""
    if path.is_symlink() or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file:
        return all(map(_LINE_START.match, iter(partial(file.readline, MAX_BYTES), b"")))


def _prepare_request(record: Record, exchange: Exchange) -> tuple[str, Object]:
    """Return the endpoint and the body of a line. Raises `_NotBatchable` if the record cannot be one."""
    if record.capture != "everything":
        raise _NotBatchable("only its metadata was kept")
    if lacks(exchange.source, PROMPT, REQUEST_BODY):
        raise _NotBatchable("it was imported without its prompt")
    if (body := parse_object(exchange.request)) is None:
        raise _NotBatchable("its request is not a JSON object")
    if effects := [hazard.reason for hazard in APIS[exchange.api].hazards(body) if hazard.side_effect]:
        raise _NotBatchable(f"sending it again would have side effects. {' '.join(effects).rstrip('.')}")
    if exchange.request_masked:
        raise _NotBatchable("a credential in its request was masked, so it cannot be sent as it was")
    body = without_customer_billing(body)
    # Azure and Gemini name the model in the path.
    if (model := APIS[exchange.api].model_of(exchange.path, body) or record.execution.resolved_model) is None:
        raise _NotBatchable("its request names no model")
    if (url := APIS[exchange.api].batch_path) is None:
        return DEFAULT_API.public_path, _translate_to_chat(exchange, body, model)
    kept = {key: value for key, value in body.items() if key not in _LIVE_ONLY}
    return url, kept | {"model": model}


def _translate_to_chat(exchange: Exchange, body: Object, model: str) -> Object:
    try:
        translated = translate_request(APIS[exchange.api], exchange.path, body, DEFAULT_API, model)
    except Untranslatable:
        raise _NotBatchable(f"its {exchange.api} request has no equivalent in OpenAI's chat API") from None
    if translated.dropped:
        raise _NotBatchable(f"OpenAI's chat API has no place for part of its {exchange.api} request")
    return translated.body
