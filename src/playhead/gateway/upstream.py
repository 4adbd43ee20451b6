"""HTTP to providers. Nothing else in Playhead knows which library does it."""

import functools
import os
import ssl
import urllib.request
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from playhead.exchange import Headers
from playhead.gateway.call import CallRefused
from playhead.settings import ProviderSettings

CONNECT_TIMEOUT_S = 10
_MAX_HEADER_BYTES = 65_536
_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class UpstreamFailure(CallRefused):
    """The provider could not be reached, or stopped answering. The message never holds a URL's query."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(504 if code.endswith("timeout") else 502, code, message, retry=True)


class Reply:
    """A provider's reply, with its body still to be read. Content coding is left as it is."""

    def __init__(self, response: aiohttp.ClientResponse, timeout_s: float) -> None:
        self.status = response.status
        self.headers: Headers = tuple(
            [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in response.raw_headers]
        )
        self._response = response
        self._content = response.content
        self._timeout_s = timeout_s
        self._ahead: list[bytes] = []

    @property
    def arrived(self) -> bool:
        """All of the body is here, so that one `read` gives it."""
        return self._content.is_eof()

    @property
    def finished(self) -> bool:
        """All of the body has been read."""
        return not self._ahead and self._content.at_eof()

    async def read(self) -> bytes:
        """What has arrived, after waiting for some."""
        if self._ahead:
            ahead, self._ahead = self._ahead, []
            return b"".join(ahead)
        return await self._receive()

    async def peek(self, size: int) -> bytes:
        """At least the first `size` bytes, or all of a shorter body. `read` gives them again, and then any failure."""
        while size > 0 and not self._content.at_eof():
            self._ahead.append(await self._receive())
            size -= len(self._ahead[-1])
        return b"".join(self._ahead)

    async def _receive(self) -> bytes:
        try:
            return await self._content.readany()
        except _FAULTS as error:
            # aiohttp raises as soon as the connection breaks, ahead of the bytes that arrived before the break.
            if buffered := self._content._buffer:
                data = b"".join(buffered)
                buffered.clear()
                return data
            if isinstance(error, TimeoutError):
                message = f"The provider sent nothing more for {self._timeout_s:g} s."
                raise UpstreamFailure("stream_timeout", message) from None
            raise UpstreamFailure("connection_lost", "The provider's connection broke during its reply.") from None

    def close(self) -> None:
        """End the call. A connection whose reply was whole has already gone back to the pool."""
        if not self.arrived:
            self._response.close()


class Upstream:
    """A pool of connections, for one event loop."""

    def __init__(self, via: str | None) -> None:
        self._via: Headers = (("via", via),) if via else ()
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=30))
        self._unpooled = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._sessions: dict[str, aiohttp.ClientSession] = {}
        # aiohttp's own reading of the proxy variables costs a thread hop on every call, and sends .netrc passwords.
        self._proxy_for = functools.cache(_proxy_for)

    async def open(self, method: str, provider: ProviderSettings, path: str, headers: Headers, body: bytes) -> Reply:
        """Send a request, and wait for the head of its reply. A redirect is a reply like any other."""
        base_url, timeout_s = provider.base_url, provider.timeout_s
        try:
            response = await self._sessions.get(base_url, self._pooled).request(
                method,
                URL(_encoded(base_url) + path, encoded=True),
                headers=headers + self._via,
                data=body or None,
                allow_redirects=False,
                proxy=self._proxy_for(base_url),
                ssl=_tls(os.environ.get("SSL_CERT_FILE")) if base_url.startswith("https") else True,
                timeout=_timeouts(timeout_s),
            )
        except (*_FAULTS, ValueError) as error:
            raise _failure(error, base_url, timeout_s) from None
        # llama.cpp offers to keep a connection, then closes it just after a stream, so the next call can be lost on it.
        # Sending that call again is no cure: nothing tells whether a provider had begun on it, and billed it.
        if response.headers.get("server") == "llama.cpp":
            self._sessions[base_url] = self._unpooled
        return Reply(response, timeout_s)

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )


@functools.cache
def _encoded(base_url: str) -> str:
    return str(URL(base_url)).rstrip("/")


@functools.cache
def _timeouts(timeout_s: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=min(timeout_s, CONNECT_TIMEOUT_S), sock_read=timeout_s)


@functools.cache
def _tls(trusted_file: str | None) -> ssl.SSLContext:
    """The system's trusted authorities, or those in SSL_CERT_FILE, which OpenSSL reads by itself."""
    return ssl.create_default_context()


def _proxy_for(base_url: str) -> str | None:
    parts, proxies = urlsplit(base_url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        advice = f"Set {parts.scheme.upper()}_PROXY to an HTTP proxy, or add {parts.hostname} to NO_PROXY."
        raise UpstreamFailure("proxy_error", f"Playhead cannot use a {proxy.partition(':')[0]} proxy. {advice}")
    return proxy


def _failure(error: Exception, base_url: str, timeout_s: float) -> UpstreamFailure:
    """Our own words for a failure: aiohttp's may quote the URL, and so a key."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            code, fault = "connect_timeout", "did not accept a connection in time. Check its base_url and the network"
        case TimeoutError():
            code, fault = "upstream_timeout", f"gave no answer in {timeout_s:g} s. Try again, or raise its timeout_s"
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientHttpProxyError() | aiohttp.InvalidURL():
            code, fault = "proxy_error", "could not be reached through the proxy. Check HTTPS_PROXY and NO_PROXY"
        case aiohttp.ClientConnectorCertificateError():
            code, fault = "tls_error", "has a certificate that is not trusted. Name its authority in SSL_CERT_FILE"
        case aiohttp.ClientSSLError():
            code, fault = "tls_error", "failed the TLS handshake. Check whether its base_url should start with http:"
        case aiohttp.ClientConnectorError():
            code, fault = "connection_failed", "could not be reached. Check that it is running, and its base_url"
        case aiohttp.ClientResponseError():
            code, fault = "invalid_reply", "did not answer in HTTP. Check its base_url"
        case ValueError():
            code, fault = "invalid_header", "was not called: a header holds a control character. Check its key"
        case _:
            code, fault = "connection_lost", "closed the connection without an answer. Try again"
    return UpstreamFailure(code, f"The provider at {base_url} {fault}.")
