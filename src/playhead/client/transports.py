"""Transports that record what passes through another. They take the objects of httpx2 and of httpx alike."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self
from urllib.parse import urlsplit

from playhead.client.desk import Desk
from playhead.client.streams import AsyncTap, Tap
from playhead.client.take import Take, sparing_the_call
from playhead.exchange import Headers, header_text
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.headers import ID_HEADER
from playhead.gateway.keeping import CAPTURE_HEADER
from playhead.settings.providers import BUILT_IN
from playhead.wire import WireApi, api_for

_OWN_PREFIX = b"x-playhead-"
_PROVIDERS_HOSTS = {urlsplit(each.base_url).hostname for each in BUILT_IN.values() if each.base_url}
_ABOUT_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"transfer-encoding")

_api_for = functools.lru_cache(maxsize=256)(api_for)


class _Recording:
    """All that needs no waiting, and so is the same for both kinds of transport."""

    def __init__(self, inner: Any, library: ModuleType, desk: Desk) -> None:
        self.inner: Any = inner.inner if isinstance(inner, _Recording) else inner
        self._library, self._desk = library, desk

    def _begin(self, request: Any, url: str, api: WireApi) -> Take | CallRefused | None:
        with sparing_the_call():
            try:
                return self._desk.begin(api, url, _plain(request.headers, header_text), request.content)
            except CallRefused as refusal:
                return refusal
        return None

    def _refusal(self, refusal: CallRefused, api: WireApi) -> Any:
        body = api.error_body(refusal.status, refusal.code, str(refusal))
        headers = (("content-type", "application/json"), *refusal.headers)
        return self._library.Response(refusal.status, headers=headers, content=body)

    def _for_provider(self, request: Any, call: Call | None = None) -> Any:
        """A copy wherever it differs, since the caller may send its own again."""
        headers = [pair for pair in request.headers.raw if _is_sent_on(pair[0].lower(), request.url.host)]
        make = functools.partial(self._library.Request, request.method, extensions=request.extensions)
        if call and call.asked:
            target = request.url.raw_path.removesuffix(call.asked.path.encode()) + call.path.encode()
            headers = [pair for pair in headers if pair[0].lower() not in _ABOUT_THE_BODY]
            return make(request.url.copy_with(raw_path=target), headers=headers, content=call.body)
        if len(headers) == len(request.headers.raw):
            return request
        return make(request.url, headers=headers, stream=request.stream)

    def _tapped(self, request: Any, response: Any, take: Take, tap: type) -> Any:
        if ID_HEADER in response.headers:
            take.drop()
            self._desk.found_gateway(_origin(request))
            return response
        if response.is_closed:
            take.arrived_whole(response.status_code, _plain(response.headers), response.content)
        else:
            take.start(response.status_code, _plain(response.headers))
            response.stream = tap(response.stream, take)
        if take.id:
            response.headers[ID_HEADER] = take.id
        return response


class Transport(_Recording):
    def handle_request(self, request: Any) -> Any:
        url, api = _destination(request)
        if self._desk.is_gateway(url):
            return self.inner.handle_request(request)
        if api is None:
            return self.inner.handle_request(self._for_provider(request))
        request.read()
        take = self._begin(request, url, api)
        if take is None:
            return self.inner.handle_request(self._for_provider(request))
        if isinstance(take, CallRefused):
            return self._refusal(take, api)
        try:
            response = self.inner.handle_request(self._for_provider(request, take.call))
        except BaseException as error:
            take.failed(error)
            raise
        return self._tapped(request, response, take, _as_stream(Tap, self._library.SyncByteStream))

    def close(self) -> None:
        self.inner.close()

    def __enter__(self) -> Self:
        self.inner.__enter__()
        return self

    def __exit__(self, *raised: object) -> None:
        self.inner.__exit__(*raised)


class AsyncTransport(_Recording):
    async def handle_async_request(self, request: Any) -> Any:
        url, api = _destination(request)
        if self._desk.is_gateway(url):
            return await self.inner.handle_async_request(request)
        if api is None:
            return await self.inner.handle_async_request(self._for_provider(request))
        await request.aread()
        take = self._begin(request, url, api)
        if take is None:
            return await self.inner.handle_async_request(self._for_provider(request))
        if isinstance(take, CallRefused):
            return self._refusal(take, api)
        try:
            response = await self.inner.handle_async_request(self._for_provider(request, take.call))
        except BaseException as error:
            take.failed(error)
            raise
        return self._tapped(request, response, take, _as_stream(AsyncTap, self._library.AsyncByteStream))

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


def _is_sent_on(name: bytes, host: str) -> bool:
    """Any host but a built-in provider's may be a gateway, which must hear of a wish to keep less."""
    return not name.startswith(_OWN_PREFIX) or (name == CAPTURE_HEADER.encode() and host not in _PROVIDERS_HOSTS)


def _destination(request: Any) -> tuple[str, WireApi | None]:
    """The URL, without any password, and its API if the request is a model call."""
    target = request.url.raw_path.decode("ascii")
    return _origin(request) + target, _api_for(target.partition("?")[0]) if request.method == "POST" else None


def _origin(request: Any) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode('ascii')}"


def _plain(headers: Any, text: Callable[[bytes], str] = lambda value: value.decode("latin-1")) -> Headers:
    return tuple([(name.decode("latin-1").lower(), text(value)) for name, value in headers.raw])
