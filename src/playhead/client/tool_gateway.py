"""Find the gateway that a marked tool belongs to, ask it whether the tool may run, and hand it the result."""

import contextlib
import http.client
import logging
import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from playhead.errors import PlayheadError
from playhead.settings import load_settings
from playhead.settings.playback_ports import read_ports
from playhead.settings.providers import GATEWAY_VARIABLE
from playhead.settings.validation import is_loopback
from playhead.spans import LOOKUP_PATH, RECORD_PATH, TOOLS_VARIABLE, Lookup, LookupReply, ToolSpan

log = logging.getLogger("playhead")

_URL_VARIABLES = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"),
    *("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE", "AZURE_OPENAI_ENDPOINT"),
    *("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", "ANTHROPIC_FOUNDRY_BASE_URL"),
)
_LIVE_TIMEOUT_S, _PLAYBACK_TIMEOUT_S = 2.0, 30.0
_ASK_AGAIN_S = 30.0
_FAULTS = (OSError, ValueError, http.client.HTTPException)

_is_gateway: dict[str, bool] = {}
_silent_until: dict[str, float] = {}
"""The live gateways that let a request time out, which must not slow every later call."""
_playing: set[str] = set()
"""The gateways whose last word was that tools do not run."""


def look_up(asked: Lookup) -> tuple[str | None, LookupReply]:
    """The gateway, if there is one, and its reply. Without a reply, the tool runs only if nothing says to play back."""
    if (guard := os.environ.get(TOOLS_VARIABLE)) and not (reply := _ask(guard, asked, is_playing=True)).run:
        return guard, reply
    if (url := _find_gateway()) in (None, guard):
        return url, LookupReply(run=True)
    assert url
    return url, _ask(url, asked, is_playing=url in _playing)


def _ask(url: str, asked: Lookup, *, is_playing: bool) -> LookupReply:
    try:
        status, body = _request(url, LOOKUP_PATH, msgspec.json.encode(asked), patient=is_playing)
        if status != 200:
            # A live gateway asks for no token here, and reads no body.
            return LookupReply(run=not is_playing and status not in (401, 413))
        reply = msgspec.json.decode(body, type=LookupReply)
    except _FAULTS:
        return LookupReply(run=not is_playing)
    (_playing.discard if reply.run else _playing.add)(url)
    return reply


def record(url: str | None, span: ToolSpan, traceparent: str | None) -> None:
    """Send a result to the gateway, or with none, to the spool of the project's own store."""
    headers = {"traceparent": traceparent} if traceparent else {}
    if url is None:
        return _record_here(span, headers)
    try:
        status, _ = _request(url, RECORD_PATH, msgspec.json.encode(span), headers)
        fault = None if status == 200 else f"answered {status}" + ". Set PLAYHEAD_TOKEN" * (status in (401, 403))
    except _FAULTS:
        fault = "cannot be reached"
    if fault:
        log.warning("The result of %s was NOT recorded: the gateway %s.", span.name, fault)
    return None


def read_traceparent() -> str | None:
    """The current OpenTelemetry trace, if the application has one."""
    if (trace := sys.modules.get("opentelemetry.trace")) and (context := trace.get_current_span().get_span_context()):
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-01" if context.is_valid else None
    return None


def _record_here(span: ToolSpan, headers: dict[str, str]) -> None:
    # Without a store there is no recorded call that the result could belong to.
    if (settings := load_settings(None)).store_path.is_dir():
        from playhead.client.recorder import recorder_for

        recorder_for(settings).write_span(span, tuple(headers.items()))


def _find_gateway() -> str | None:
    """The gateway that the variables name, or else one that plays back for this project, or that its settings name."""
    ports = read_ports()
    for name in (GATEWAY_VARIABLE, *_URL_VARIABLES):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url := os.environ.get(name, "").strip())
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            if parts.port in ports and is_loopback(parts.hostname or ""):
                _playing.add(origin)
                return origin
            if url and name == GATEWAY_VARIABLE:
                return url
            # A provider's own address has HTTPS, and none of the gateway's paths.
            may_be = parts.scheme == "http" or (parts.scheme == "https" and parts.path.startswith(("/p/", "/to/")))
            if may_be and _answers_as_gateway(origin):
                return origin
    for port in [port for port, project in ports.items() if Path.cwd().is_relative_to(project)]:
        _is_gateway.pop(url := f"http://127.0.0.1:{port}", None)
        if url in _playing or _answers_as_gateway(url):
            _playing.add(url)
            return url
    with contextlib.suppress(PlayheadError, OSError):
        return load_settings(None).server.public_url or None
    return None


def _answers_as_gateway(origin: str) -> bool:
    if origin not in _is_gateway:
        with contextlib.suppress(*_FAULTS):
            _is_gateway[origin] = _request(origin, "/healthz")[0] is not None
    return _is_gateway.get(origin, False)


def _request(
    url: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None, *, patient: bool = False
) -> tuple[int | None, bytes]:
    """The status and body of a reply. With no `body` to send, the status is None unless a gateway answered."""
    if not patient and time.monotonic() < _silent_until.get(url, 0):
        raise TimeoutError
    parts, headers = urlsplit(url), {"content-type": "application/json"} | (headers or {})
    if body and (token := os.environ.get("PLAYHEAD_TOKEN")):
        headers["x-playhead-token"] = token
    connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with contextlib.closing(connect(parts.netloc, timeout=_PLAYBACK_TIMEOUT_S if patient else _LIVE_TIMEOUT_S)) as link:
        try:
            link.request("POST" if body else "GET", parts.path.rstrip("/") + path, body, headers)
            reply = link.getresponse()
            return reply.status if body or reply.getheader("x-playhead-gateway") else None, reply.read()
        except TimeoutError:
            _silent_until[url] = time.monotonic() + _ASK_AGAIN_S
            raise
