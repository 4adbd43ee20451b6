"""HTTP to providers. Nothing else in Playhead knows which library does it.

aiohttp connects, writes and parses. Its `ClientSession` is left out: the cookies, redirects and payloads that it adds
are not wanted in a relay, and cost CPU on every call. So `pyproject.toml` holds aiohttp to one minor version.
"""

import asyncio
import functools
import os
import ssl
import time
import urllib.request
from urllib.parse import urlsplit

import aiohttp
from aiohttp import StreamReader
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from yarl import URL

from playhead.exchange import Headers
from playhead.gateway.call import CallRefused
from playhead.settings import ProviderSettings

FAULTS = (aiohttp.ClientError, HttpProcessingError, aiohttp.EofStream, OSError)


class UpstreamFailure(CallRefused):
    """The provider could not be reached, or stopped answering. The message never holds a URL's query."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(504 if code.endswith("timeout") else 502, code, message, retry=True)


def failure_of(error: Exception, base_url: str, timeout_s: float) -> UpstreamFailure:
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
        case aiohttp.ClientResponseError() | HttpProcessingError():
            code, fault = "invalid_reply", "did not answer in HTTP. Check its base_url"
        case ValueError():
            code, fault = "invalid_header", "was not called: a header holds a control character. Check its key"
        case _:
            code, fault = "connection_lost", "closed the connection without an answer. Try again"
    return UpstreamFailure(code, f"The provider at {base_url} {fault}.")


class UpstreamResponse:
    """Its body is still to be read. Content coding is left as it is."""

    def __init__(self, head: RawResponseMessage, body: StreamReader, connection: Connection, timeout_s: float) -> None:
        self.status = head.code
        self.headers: Headers = tuple(
            [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in head.raw_headers]
        )
        self._body, self._connection, self._timeout_s = body, connection, timeout_s
        self._ahead: list[bytes] = []
        self._waiting_since: float | None = None
        self._alarm: asyncio.TimerHandle | None = None
        if not body.is_eof():
            self._check_silence()

    @property
    def arrived(self) -> bool:
        """All of the body is here, so that one `read` gives it."""
        return self._body.is_eof()

    @property
    def finished(self) -> bool:
        """All of the body has been read."""
        return not self._ahead and self._body.at_eof()

    async def read(self) -> bytes:
        """What has arrived, after waiting for some."""
        if self._ahead:
            ahead, self._ahead = self._ahead, []
            return b"".join(ahead)
        self._waiting_since = time.monotonic()
        try:
            return await self._body.readany()
        except FAULTS as error:
            # aiohttp raises as soon as the connection breaks, ahead of the bytes that arrived before the break.
            if buffered := self._body._buffer:
                data = b"".join(buffered)
                buffered.clear()
                return data
            if isinstance(error, TimeoutError):
                message = f"The provider sent nothing more for {self._timeout_s:g} s."
                raise UpstreamFailure("stream_timeout", message) from None
            raise UpstreamFailure("connection_lost", "The provider's connection broke during its reply.") from None
        finally:
            self._waiting_since = None

    def _check_silence(self) -> None:
        """One timer for the whole reply. aiohttp's own is made anew for each chunk."""
        silence = 0 if self._waiting_since is None else time.monotonic() - self._waiting_since
        if silence >= self._timeout_s:
            self._body.set_exception(TimeoutError())
        else:
            self._alarm = asyncio.get_running_loop().call_later(self._timeout_s - silence, self._check_silence)

    async def peek(self, size: int) -> bytes:
        """At least the first `size` bytes, or all of a shorter body. `read` gives them again, and then any failure."""
        seen = []
        try:
            while size > 0 and not self.finished:
                seen.append(await self.read())
                size -= len(seen[-1])
        finally:
            self._ahead = seen + self._ahead
        return b"".join(self._ahead)

    def close(self) -> None:
        """End the call. The connection goes back to the pool only if both the request and the reply were whole."""
        if self._alarm:
            self._alarm.cancel()
        transport = self._connection.transport
        if self.arrived and transport and not transport.get_write_buffer_size():
            self._connection.release()
        else:
            hang_up(self._connection)


def hang_up(connection: Connection) -> None:
    """Without waiting to send what is left of a request, which a stalled provider would never take."""
    if transport := connection.transport:
        transport.abort()
    connection.close()


CONNECT_TIMEOUT_S = 10


class ConnectionConfig:
    """All that the calls to one base URL share."""

    def __init__(self, base_url: str, timeout_s: float) -> None:
        url, proxy = URL(base_url), _proxy_for(base_url)
        is_secure = url.scheme == "https"
        self.address = aiohttp.ClientRequest(
            "GET",
            url,
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            proxy=proxy,
            ssl=_tls(os.environ.get("SSL_CERT_FILE")) if is_secure else True,
        )
        """Never sent. A connector takes its destination in this form, and puts a proxy's password in its headers."""
        self.prefix = (str(url) if proxy and not is_secure else url.raw_path).rstrip("/")
        self.timeouts = aiohttp.ClientTimeout(connect=min(timeout_s, CONNECT_TIMEOUT_S))
        self.reuses_connections = True


@functools.cache
def _tls(trusted_file: str | None) -> ssl.SSLContext:
    """The system's trusted authorities, or those in SSL_CERT_FILE, which OpenSSL reads by itself."""
    return ssl.create_default_context()


def _proxy_for(base_url: str) -> URL | None:
    """aiohttp's own reading of the variables costs a thread hop on every call, and sends .netrc passwords."""
    parts, proxies = urlsplit(base_url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        advice = f"Set {parts.scheme.upper()}_PROXY to an HTTP proxy, or add {parts.hostname} to NO_PROXY."
        raise UpstreamFailure("proxy_error", f"Playhead cannot use a {proxy.partition(':')[0]} proxy. {advice}")
    try:
        return URL(proxy)
    except ValueError:
        raise aiohttp.InvalidURL("") from None


_MAX_HEADER_BYTES = 65_536


class UpstreamClient:
    """Belongs to one event loop."""

    def __init__(self, via: str | None) -> None:
        self._via: Headers = (("via", via),) if via else ()
        self._loop = asyncio.get_running_loop()
        self._pooled = aiohttp.TCPConnector(limit=0, keepalive_timeout=30)
        self._unpooled = aiohttp.TCPConnector(limit=0, force_close=True)
        self._way_to = functools.cache(ConnectionConfig)

    async def open(
        self, method: str, provider: ProviderSettings, path: str, headers: Headers, body: bytes
    ) -> UpstreamResponse:
        """Send a request, and wait for the head of its reply. A redirect is a reply like any other."""
        try:
            way = self._way_to(provider.base_url, provider.timeout_s)
            connection = await self._connect(way)
            try:
                fields = way.address.headers.copy()
                fields.extend(headers + self._via)
                if body or method not in ("GET", "HEAD"):
                    fields["content-length"] = str(len(body))
                protocol = connection.protocol
                assert protocol is not None
                protocol.set_response_params(
                    skip_payload=method == "HEAD",
                    read_until_eof=True,
                    auto_decompress=False,
                    max_line_size=_MAX_HEADER_BYTES,
                    max_field_size=_MAX_HEADER_BYTES,
                )
                writer = StreamWriter(protocol, self._loop)
                await writer.write_headers(f"{method} {way.prefix + path or '/'} HTTP/1.1", fields)
                # Not drained, since a provider may answer before it has read all of a request.
                await writer.write(body, drain=False)
                alarm = self._loop.call_later(provider.timeout_s, protocol.set_exception, TimeoutError())
                try:
                    head, content = await protocol.read()
                    while head.code < 200 and head.code != 101:
                        head, content = await protocol.read()
                finally:
                    alarm.cancel()
            except BaseException:
                hang_up(connection)
                raise
        except (*FAULTS, ValueError) as error:
            raise failure_of(error, provider.base_url, provider.timeout_s) from None
        # llama.cpp offers to keep a connection, then closes it just after a stream, so the next call can be lost on it.
        # Sending that call again is no cure: nothing tells whether a provider had begun on it, and billed it.
        if head.headers.get("server") == "llama.cpp":
            way.reuses_connections = False
        return UpstreamResponse(head, content, connection, provider.timeout_s)

    async def _connect(self, way: ConnectionConfig) -> Connection:
        try:
            return await (self._pooled if way.reuses_connections else self._unpooled).connect(
                way.address, [], way.timeouts
            )
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


__all__ = ["UpstreamClient", "UpstreamFailure", "UpstreamResponse"]
