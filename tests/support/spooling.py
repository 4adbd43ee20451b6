"""Calls put straight into the spool, for what a gateway cannot be made to record, or not quickly."""

import contextlib
import json
import time

from playhead.exchange import Exchange, new_id
from playhead.settings import load_settings
from playhead.spool.writer import SpoolWriter
from playhead.store.folder import prepare

from support.replies import chat_reply, question


def exchange(request="Hi", response="Hello", **fields):
    """Each body is bytes, a JSON object, or the text of a chat message."""
    request = question(request) if isinstance(request, str) else request
    response = chat_reply(response) if isinstance(response, str) else response
    usual = {"id": new_id(), "started_us": time.time_ns() // 1000, "status": 200, "latency_us": 1000}
    usual |= {"api": "openai-chat", "provider": "openai", "base_url": "http://127.0.0.1:9", "path": "/chat/completions"}
    return Exchange(request=_bytes(request), response=_bytes(response), **usual | fields)


def spool(*exchanges):
    """Leave the exchanges in a sealed segment of the working folder's store, and give their ids."""
    with contextlib.closing(SpoolWriter(prepare(load_settings()))) as writer:
        for each in exchanges:
            writer.append(each)
    return [each.id for each in exchanges]


def _bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()
