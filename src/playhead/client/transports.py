"""HTTP transports that record the calls passing through them. They work with both httpx2 and httpx."""

import asyncio
import contextlib
import functools
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from http.cookiejar import CookieJar
from types import ModuleType
from typing import Any, Self

from playhead.client.recorder import ClientRecorder, OutgoingRequest, PendingCall, describe_failure, log_errors
from playhead.exchange import Headers, header_text
from playhead.gateway.budgets.costs import RelayedRequest
from playhead.gateway.budgets.limits import Admission, RelayMeter, decide, decide_blocking
from playhead.gateway.call import CallRefused
from playhead.gateway.headers import GATEWAY_HEADER, ID_HEADER
from playhead.gateway.prompts import has_playhead_field
from playhead.store.capture_rules import CAPTURE_HEADER
from playhead.wire import APIS, DEFAULT_API, WireApi, api_for

_OWN_PREFIX = b"x-playhead-"
_ABOUT_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"transfer-encoding")
# The extensions by which these transports and `server/guard/hooks.py` keep from recording a call twice.
_RECORDED_BY_CLIENT, _REDIRECTED = "playhead_recorded", "playhead_redirected"

_PoolOwner = tuple[int, asyncio.AbstractEventLoop | None]

_is_muted = ContextVar("is_muted", default=False)
_api_for = functools.lru_cache(maxsize=256)(api_for)


class _ObservedStream:
    """A response's body, synchronous or not, passed on unchanged and shown to its record or its meter on the way."""

    def __init__(self, stream: Any, pending: PendingCall | RelayMeter) -> None:
        self._stream, self._pending = stream, pending

    def __iter__(self) -> Iterator[bytes]:
        try:
            for data in self._stream:
                self._pending.add(data)
                yield data
        except BaseException as error:
            if not self._pending.absorb_error(error):
                raise
        self._pending.finish()

    def close(self) -> None:
        self._pending.abandon()
        self._stream.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        parts = aiter(self._stream)
        try:
            async for data in parts:
                self._pending.add(data)
                yield data
        except BaseException as error:
            is_whole = self._pending.absorb_error(error)
            if hasattr(parts, "aclose"):
                await parts.aclose()
            if not is_whole:
                raise
        self._pending.finish()

    async def aclose(self) -> None:
        self._pending.abandon()
        await self._stream.aclose()


class _RecordedStream(_ObservedStream):
    def __del__(self) -> None:
        self._pending.abandon()


class _TransportBase:
    """The steps that never wait, which the synchronous and asynchronous transports share.

    Requests go out through a plain client, which has the connections and knows the proxies. `first` serves whoever
    calls first. With `make`, each other process and event loop gets a client of its own.
    """

    client_class: str
    """The name of the library's client class. An SDK's subclass of it is named `sdk_class`."""
    sdk_class: str

    def __init__(
        self, library: ModuleType, recorder: ClientRecorder, first: Any, make: Callable[[], Any] | None
    ) -> None:
        self._library, self.recorder = library, recorder
        # The library's own `send`, since a subclass's has already seen the request on the recording client.
        send = getattr(library, self.client_class).send
        self._library_send = functools.partial(send, stream=True, auth=library.Auth(), follow_redirects=False)
        self._make, self._unused = make, [_strip_client(first)]
        self._first: Any = None if make else first
        self._clients: dict[_PoolOwner, Any] = {}
        self._encoding: Any = "utf-8"
        logging.getLogger(library.__name__).addFilter(_may_log)

    def find_encoding(self, content: bytes) -> Any:
        """Apply the plain client's `default_encoding`, which only its responses show."""
        return self._encoding(content) if callable(self._encoding) else self._encoding

    def _client_for(self, loop: asyncio.AbstractEventLoop | None) -> Any:
        if not self._make:
            return self._first
        owner = os.getpid(), loop
        if client := self._clients.get(owner):
            return client
        for pid, other in list(self._clients):
            if other and other.is_closed():
                self._clients.pop((pid, other), None)
        try:
            client = self._unused.pop()
        except IndexError:
            client = _strip_client(self._make())
        return self._clients.setdefault(owner, client)

    def _make_probe(self, request: Any, url: str) -> Any:
        """Return a request that asks an unknown host whether it is a gateway, if what is kept depends on that."""
        # A gateway's capture rules go by the labels, which it would otherwise not get.
        has_rules = CAPTURE_HEADER in request.headers or self.recorder.settings.capture
        if not (has_rules and self.recorder.may_be_gateway(_origin_of(request), url)):
            return None
        if not any(name.lower().startswith(_OWN_PREFIX) for name, _ in request.headers.raw):
            return None
        return self._library.Request("GET", f"{_origin_of(request)}/healthz", extensions=request.extensions)

    def _needs_body(self, request: Any, api: WireApi | None) -> bool:
        """Return whether the body must be read first. Any other body is left to stream."""
        is_json = "json" in request.headers.get("content-type", "")
        if api or is_json or isinstance(request.stream, self._library.ByteStream):
            return True
        relayed = RelayedRequest(request.method, "", "", request.url.path)
        return relayed.may_cost and bool(self.recorder.current_config().budgets)

    def _prepare(self, request: Any, url: str, api: WireApi | None, body: bytes) -> OutgoingRequest | None:
        """Prepare a request for sending. Return None if Playhead has failed, and the request can go as it is."""
        refusal = None
        with log_errors():
            try:
                return self.recorder.prepare(
                    api, request.method, url, _decode_headers(request.headers, header_text), body
                )
            except CallRefused as error:
                refusal = error
        if refusal or has_playhead_field(body):
            raise refusal or CallRefused(500, "invalid_prompt", "Playhead could not render this prompt. See its log.")
        return None

    def _begin(self, outgoing: OutgoingRequest | None, admission: Admission) -> PendingCall | RelayMeter | None:
        if outgoing is None:
            return None
        outgoing.apply_downgrade(admission)
        with log_errors():
            return outgoing.begin(admission)
        return None

    def _refuse(self, refusal: CallRefused, request: Any, api: WireApi | None, outgoing: OutgoingRequest | None) -> Any:
        """Record a refusal, and return it as a response that the caller's SDK can read."""
        if outgoing:
            with log_errors():
                outgoing.record_refusal(refusal)
        by_sdk = (each for each in APIS.values() if each.sdk_header and each.sdk_header in request.headers)
        body = (api or next(by_sdk, DEFAULT_API)).error_body(refusal.status, refusal.code, str(refusal))
        headers = (("content-type", "application/json"), *refusal.headers)
        return self._library.Response(refusal.status, headers=headers, content=body)

    def _rewrite_for_provider(self, request: Any, outgoing: OutgoingRequest | None, body: bytes) -> Any:
        """Return the request to send. It is a copy wherever it differs, since the caller may send its own again."""
        headers = [pair for pair in request.headers.raw if not pair[0].lower().startswith(_OWN_PREFIX)]
        make = functools.partial(self._library.Request, request.method, extensions=request.extensions)
        if outgoing and (sent := outgoing.call or outgoing.relayed).body is not body:
            target = request.url.raw_path.removesuffix(outgoing.asked_path.encode()) + sent.path.encode()
            headers = [pair for pair in headers if pair[0].lower() not in _ABOUT_THE_BODY]
            return make(request.url.copy_with(raw_path=target), headers=headers, content=sent.body)
        if len(headers) == len(request.headers.raw):
            return request
        return make(request.url, headers=headers, stream=request.stream)

    def _follow_response(
        self, request: Any, response: Any, pending: PendingCall | RelayMeter | None, base: type
    ) -> Any:
        """Arrange for `pending` to see the response as the caller reads it."""
        if isinstance(pending, RelayMeter):
            pending.buffer.start(response.status_code, () if response.is_closed else _decode_headers(response.headers))
            if response.is_closed:
                pending.add(response.content, last=True)
            else:
                response.stream = _make_stream_class(_ObservedStream, base)(response.stream, pending)
            return response
        if pending is None:
            return response
        if _REDIRECTED in response.extensions:
            pending.drop()
            return response
        if ID_HEADER in response.headers:
            pending.drop()
            self.recorder.note_late_gateway(_origin_of(request))
            return response
        if response.is_closed:
            pending.add_whole(response.status_code, _decode_headers(response.headers), response.content)
        else:
            pending.start(response.status_code, _decode_headers(response.headers))
            response.stream = _make_stream_class(_RecordedStream, base)(response.stream, pending)
        if pending.id:
            response.headers[ID_HEADER] = pending.id
        return response


class Transport(_TransportBase):
    """The transport of a recording `Client`."""

    client_class, sdk_class = "Client", "DefaultHttpxClient"

    def handle_request(self, request: Any) -> Any:
        url, api = _find_destination(request)
        if probe := self._make_probe(request, url):
            answer = self._send(probe)
            answer.close()
            self.recorder.note_host(_origin_of(request), is_gateway=GATEWAY_HEADER in answer.headers)
        if self.recorder.is_gateway(url):
            return self._send(request)
        body, outgoing, admission = request.read() if self._needs_body(request, api) else b"", None, Admission()
        try:
            outgoing = self._prepare(request, url, api, body)
            if outgoing and outgoing.decision:
                admission = decide_blocking(outgoing.decision)
            pending = self._begin(outgoing, admission)
        except CallRefused as refusal:
            return self._refuse(refusal, request, api, outgoing)
        with _report_failure(pending):
            response = self._send(self._rewrite_for_provider(request, outgoing, body))
        response.headers.update(admission.headers)
        return self._follow_response(request, response, pending, self._library.SyncByteStream)

    def _send(self, request: Any) -> Any:
        request.extensions[_RECORDED_BY_CLIENT] = True
        with _mute_log():
            response = self._library_send(self._client_for(None), request)
        self._encoding = response.default_encoding
        return response

    def close(self) -> None:
        if client := self._clients.pop((os.getpid(), None), None) if self._make else self._first:
            client.close()

    def __enter__(self) -> Self:
        if not self._make:
            self._first.__enter__()
        return self

    def __exit__(self, *raised: object) -> None:
        if self._make:
            self.close()
        else:
            self._first.__exit__(*raised)


class AsyncTransport(_TransportBase):
    """The transport of a recording `AsyncClient`."""

    client_class, sdk_class = "AsyncClient", "DefaultAsyncHttpxClient"

    async def handle_async_request(self, request: Any) -> Any:
        url, api = _find_destination(request)
        if probe := self._make_probe(request, url):
            answer = await self._send(probe)
            await answer.aclose()
            self.recorder.note_host(_origin_of(request), is_gateway=GATEWAY_HEADER in answer.headers)
        if self.recorder.is_gateway(url):
            return await self._send(request)
        body, outgoing, admission = await request.aread() if self._needs_body(request, api) else b"", None, Admission()
        try:
            outgoing = self._prepare(request, url, api, body)
            if outgoing and outgoing.decision:
                admission = await decide(outgoing.decision) if _find_loop() else decide_blocking(outgoing.decision)
            pending = self._begin(outgoing, admission)
        except CallRefused as refusal:
            return self._refuse(refusal, request, api, outgoing)
        with _report_failure(pending):
            response = await self._send(self._rewrite_for_provider(request, outgoing, body))
        response.headers.update(admission.headers)
        return self._follow_response(request, response, pending, self._library.AsyncByteStream)

    async def _send(self, request: Any) -> Any:
        request.extensions[_RECORDED_BY_CLIENT] = True
        with _mute_log():
            response = await self._library_send(self._client_for(_find_loop()), request)
        self._encoding = response.default_encoding
        return response

    async def aclose(self) -> None:
        """Close this loop's connections. Another loop's cannot be closed from here, and end when they are collected."""
        clients, self._clients = self._clients, {}
        if client := clients.get((os.getpid(), _find_loop())) if self._make else self._first:
            await client.aclose()

    async def __aenter__(self) -> Self:
        if not self._make:
            await self._first.__aenter__()
        return self

    async def __aexit__(self, *raised: object) -> None:
        await (self.aclose() if self._make else self._first.__aexit__(*raised))


class _NoCookies(CookieJar):
    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


def _strip_client(client: Any) -> Any:
    """Take away a client's hooks and cookies, which are the job of the recording client in front of it."""
    client.event_hooks, client.cookies = {}, _NoCookies()
    return client


@contextlib.contextmanager
def _mute_log() -> Iterator[None]:
    """Keep the library from logging a request that the recording client is about to log too."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def _may_log(_: logging.LogRecord) -> bool:
    return not _is_muted.get()


def _find_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # Trio has none.
        return None


@functools.cache
def _make_stream_class(wrapper: type, base: type) -> type:
    """Combine a wrapper with a library's stream class, since each library takes only streams of its own."""
    return type(wrapper.__name__, (wrapper, base), {})


@contextlib.contextmanager
def _report_failure(pending: PendingCall | RelayMeter | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(pending, PendingCall):
            pending.fail(error)
        elif pending and isinstance(error, Exception):
            pending.fail(describe_failure(error, "", answered=False).code)
        elif pending:
            pending.finish()
        raise


def _find_destination(request: Any) -> tuple[str, WireApi | None]:
    """Return the URL, without any password, and its API if the request is a model call."""
    target = request.url.raw_path.decode("ascii")
    return _origin_of(request) + target, _api_for(target.partition("?")[0]) if request.method == "POST" else None


def _origin_of(request: Any) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode('ascii')}"


def _decode_headers(headers: Any, text: Callable[[bytes], str] = lambda value: value.decode("latin-1")) -> Headers:
    return tuple([(name.decode("latin-1").lower(), text(value)) for name, value in headers.raw])
