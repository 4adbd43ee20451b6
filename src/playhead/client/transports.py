"""Transports that record what passes through another. They take the objects of httpx2 and of httpx alike."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Callable, Iterator
from types import ModuleType
from typing import Any, Self

from playhead.client.recorder import ClientRecorder, Outgoing, PendingCall, failure_of, sparing_the_call
from playhead.exchange import Headers, header_text
from playhead.gateway.budgets import Admission, RelayedRequest, RelayMeter, decide, decide_blocking
from playhead.gateway.call import CallRefused
from playhead.gateway.headers import GATEWAY_HEADER, ID_HEADER
from playhead.gateway.prompts import has_playhead_field
from playhead.store.capture_rules import CAPTURE_HEADER
from playhead.wire import APIS, DEFAULT_API, WireApi, api_for


class _RecordedStreamBase:
    def __init__(self, stream: Any, take: PendingCall) -> None:
        self._stream, self._take = stream, take

    def __del__(self) -> None:
        self._take.left()


class RecordedStream(_RecordedStreamBase):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for data in self._stream:
                self._take.add(data)
                yield data
        except BaseException as error:
            if not self._take.survives(error):
                raise
        self._take.finished()

    def close(self) -> None:
        self._take.left()
        self._stream.close()


class AsyncRecordedStream(_RecordedStreamBase):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        parts = aiter(self._stream)
        try:
            async for data in parts:
                self._take.add(data)
                yield data
        except BaseException as error:
            is_whole = self._take.survives(error)
            if hasattr(parts, "aclose"):
                await parts.aclose()
            if not is_whole:
                raise
        self._take.finished()

    async def aclose(self) -> None:
        self._take.left()
        await self._stream.aclose()


_Owner = tuple[int, asyncio.AbstractEventLoop | None]


class ConnectionPools:
    """Each pool is a plain client, which knows the proxy for a URL. `first` serves whoever calls first."""

    def __init__(self, first: Any, make: Callable[[], Any]) -> None:
        self._unused, self._make = [first], make
        self._pools: dict[_Owner, Any] = {}

    def handle_request(self, request: Any) -> Any:
        return self._pool(None)._transport_for_url(request.url).handle_request(request)

    async def handle_async_request(self, request: Any) -> Any:
        return await self._pool(running_loop())._transport_for_url(request.url).handle_async_request(request)

    def close(self) -> None:
        if pool := self._pools.pop((os.getpid(), None), None):
            pool.close()

    async def aclose(self) -> None:
        """Another loop's connections cannot be closed from this one, and end when they are collected."""
        pools, self._pools = self._pools, {}
        if pool := pools.get((os.getpid(), running_loop())):
            await pool.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _pool(self, loop: asyncio.AbstractEventLoop | None) -> Any:
        owner = os.getpid(), loop
        if pool := self._pools.get(owner):
            return pool
        for pid, other in list(self._pools):
            if other and other.is_closed():
                self._pools.pop((pid, other), None)
        try:
            pool = self._unused.pop()
        except IndexError:
            pool = self._make()
        return self._pools.setdefault(owner, pool)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # Trio has none.
        return None


_OWN_PREFIX = b"x-playhead-"
_ABOUT_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"transfer-encoding")

_api_for = functools.lru_cache(maxsize=256)(api_for)


class _TransportBase:
    """All that needs no waiting, and so is the same for both kinds of transport."""

    def __init__(self, inner: Any, library: ModuleType, desk: ClientRecorder) -> None:
        self.inner: Any = inner.inner if isinstance(inner, _TransportBase) else inner
        self._library, self._desk = library, desk

    def _question_for(self, request: Any, url: str) -> Any:
        """A request that asks an unknown host whether it is a gateway, which must hear of a wish to keep less."""
        asks_for_less = CAPTURE_HEADER in request.headers
        # A gateway's capture rules go by the labels, which it would otherwise not get.
        if not (asks_for_less or self._desk.settings.capture) or not self._desk.may_be_gateway(_origin(request), url):
            return None
        if not any(name.lower().startswith(_OWN_PREFIX) for name, _ in request.headers.raw):
            return None
        return self._library.Request("GET", f"{_origin(request)}/healthz", extensions=request.extensions)

    def _needs_body(self, request: Any, api: WireApi | None) -> bool:
        """Any other is left to stream."""
        if (
            api
            or "json" in request.headers.get("content-type", "")
            or isinstance(request.stream, self._library.ByteStream)
        ):
            return True
        relayed = RelayedRequest(request.method, "", "", request.url.path)
        return relayed.may_cost and bool(self._desk.current_policy().budgets)

    def _prepare(self, request: Any, url: str, api: WireApi | None, body: bytes) -> Outgoing | None:
        """None if Playhead has failed, and the request can go as it is."""
        refusal = None
        with sparing_the_call():
            try:
                return self._desk.prepare(api, request.method, url, _plain(request.headers, header_text), body)
            except CallRefused as error:
                refusal = error
        if refusal or has_playhead_field(body):
            raise refusal or CallRefused(500, "invalid_prompt", "Playhead could not render this prompt. See its log.")
        return None

    def _begin(self, outgoing: Outgoing | None, admission: Admission) -> PendingCall | RelayMeter | None:
        if outgoing is None:
            return None
        outgoing.follow(admission)
        with sparing_the_call():
            return outgoing.begin(admission)
        return None

    def _refusal(self, refusal: CallRefused, request: Any, api: WireApi | None, outgoing: Outgoing | None) -> Any:
        if outgoing:
            with sparing_the_call():
                outgoing.record_refusal(refusal)
        by_sdk = (each for each in APIS.values() if each.sdk_header and each.sdk_header in request.headers)
        body = (api or next(by_sdk, DEFAULT_API)).error_body(refusal.status, refusal.code, str(refusal))
        headers = (("content-type", "application/json"), *refusal.headers)
        return self._library.Response(refusal.status, headers=headers, content=body)

    def _for_provider(self, request: Any, outgoing: Outgoing | None, body: bytes) -> Any:
        """A copy wherever it differs, since the caller may send its own again."""
        headers = [pair for pair in request.headers.raw if not pair[0].lower().startswith(_OWN_PREFIX)]
        make = functools.partial(self._library.Request, request.method, extensions=request.extensions)
        if outgoing and (sent := outgoing.call or outgoing.relayed).body is not body:
            target = request.url.raw_path.removesuffix(outgoing.asked_path.encode()) + sent.path.encode()
            headers = [pair for pair in headers if pair[0].lower() not in _ABOUT_THE_BODY]
            return make(request.url.copy_with(raw_path=target), headers=headers, content=sent.body)
        if len(headers) == len(request.headers.raw):
            return request
        return make(request.url, headers=headers, stream=request.stream)

    def _tapped(self, request: Any, response: Any, take: PendingCall | RelayMeter | None, tap: type, base: type) -> Any:
        if isinstance(take, RelayMeter):
            take.tape.start(response.status_code, () if response.is_closed else _plain(response.headers))
            if response.is_closed:
                take.add(response.content, last=True)
            else:
                response.stream = _as_stream(_MeteredStream, base)(response.stream, take)
            return response
        if take is None:
            return response
        if ID_HEADER in response.headers:
            take.drop()
            self._desk.found_gateway(_origin(request))
            return response
        if response.is_closed:
            take.arrived_whole(response.status_code, _plain(response.headers), response.content)
        else:
            take.start(response.status_code, _plain(response.headers))
            response.stream = _as_stream(tap, base)(response.stream, take)
        if take.id:
            response.headers[ID_HEADER] = take.id
        return response


class _MeteredStream:
    """A reply's body, of either kind, passed on unchanged and shown to a meter on its way."""

    def __init__(self, stream: Any, meter: RelayMeter) -> None:
        self._stream, self._meter = stream, meter

    def __iter__(self) -> Iterator[bytes]:
        for data in self._stream:
            self._meter.add(data)
            yield data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            self._meter.add(data)
            yield data

    def close(self) -> None:
        self._meter.finish()
        self._stream.close()

    async def aclose(self) -> None:
        self._meter.finish()
        await self._stream.aclose()


class Transport(_TransportBase):
    def handle_request(self, request: Any) -> Any:
        url, api = _destination(request)
        if question := self._question_for(request, url):
            answer = self.inner.handle_request(question)
            answer.close()
            self._desk.note_host(_origin(request), is_gateway=GATEWAY_HEADER in answer.headers)
        if self._desk.is_gateway(url):
            return self.inner.handle_request(request)
        body, outgoing, admission = request.read() if self._needs_body(request, api) else b"", None, Admission()
        try:
            outgoing = self._prepare(request, url, api, body)
            if outgoing and outgoing.decision:
                admission = decide_blocking(outgoing.decision)
            take = self._begin(outgoing, admission)
        except CallRefused as refusal:
            return self._refusal(refusal, request, api, outgoing)
        with _reporting_failure(take):
            response = self.inner.handle_request(self._for_provider(request, outgoing, body))
        response.headers.update(admission.headers)
        return self._tapped(request, response, take, RecordedStream, self._library.SyncByteStream)

    def close(self) -> None:
        self.inner.close()

    def __enter__(self) -> Self:
        self.inner.__enter__()
        return self

    def __exit__(self, *raised: object) -> None:
        self.inner.__exit__(*raised)


class AsyncTransport(_TransportBase):
    async def handle_async_request(self, request: Any) -> Any:
        url, api = _destination(request)
        if question := self._question_for(request, url):
            answer = await self.inner.handle_async_request(question)
            await answer.aclose()
            self._desk.note_host(_origin(request), is_gateway=GATEWAY_HEADER in answer.headers)
        if self._desk.is_gateway(url):
            return await self.inner.handle_async_request(request)
        body, outgoing, admission = await request.aread() if self._needs_body(request, api) else b"", None, Admission()
        try:
            outgoing = self._prepare(request, url, api, body)
            if outgoing and outgoing.decision:
                admission = await decide(outgoing.decision) if running_loop() else decide_blocking(outgoing.decision)
            take = self._begin(outgoing, admission)
        except CallRefused as refusal:
            return self._refusal(refusal, request, api, outgoing)
        with _reporting_failure(take):
            response = await self.inner.handle_async_request(self._for_provider(request, outgoing, body))
        response.headers.update(admission.headers)
        return self._tapped(request, response, take, AsyncRecordedStream, self._library.AsyncByteStream)

    async def aclose(self) -> None:
        await self.inner.aclose()

    async def __aenter__(self) -> Self:
        await self.inner.__aenter__()
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.inner.__aexit__(*raised)


@functools.cache
def _as_stream(tap: type, base: type) -> type:
    """Each library takes only streams of its own class."""
    return type(tap.__name__, (tap, base), {})


@contextlib.contextmanager
def _reporting_failure(take: PendingCall | RelayMeter | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(take, PendingCall):
            take.failed(error)
        elif take and isinstance(error, Exception):
            take.fail(failure_of(error, "", answered=False).code)
        elif take:
            take.finish()
        raise


def _destination(request: Any) -> tuple[str, WireApi | None]:
    """The URL, without any password, and its API if the request is a model call."""
    target = request.url.raw_path.decode("ascii")
    return _origin(request) + target, _api_for(target.partition("?")[0]) if request.method == "POST" else None


def _origin(request: Any) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode('ascii')}"


def _plain(headers: Any, text: Callable[[bytes], str] = lambda value: value.decode("latin-1")) -> Headers:
    return tuple([(name.decode("latin-1").lower(), text(value)) for name, value in headers.raw])
