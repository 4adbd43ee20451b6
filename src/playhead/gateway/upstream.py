"""The HTTP/1.1 client that calls providers. asyncio connects, and httptools parses.

A relay must send exactly what it was given and pass on each byte that arrives, even just before a connection breaks.
General clients add headers, rewrite paths, retry, or drop those last bytes.
"""

import asyncio
import base64
import errno
import functools
import os
import re
import socket
import ssl
import time
import urllib.request
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

import aiohappyeyeballs
import httptools

from playhead.exchange import Headers, header
from playhead.gateway.call import CallRefused, status_of_failure
from playhead.gateway.headers import CONTROL_CHARACTERS, encode_head
from playhead.settings import ProviderSettings

_CONNECT_TIMEOUT_S = 10
_KEEP_IDLE_S = 30
_KEEP_ADDRESSES_S = 10
_MAX_HEAD_BYTES = 1 << 20
_MAX_UNREAD_BYTES = 1 << 18
"""With this much of a body waiting for a slow caller, reading from the provider pauses."""

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CHUNKED = re.compile(r"(^|,)\s*chunked$", re.IGNORECASE)


class UpstreamFailure(CallRefused):
    """The provider could not be reached, or stopped answering. The message never holds a URL's query."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(status_of_failure(code), code, message, retry=True)


class UpstreamClient:
    """Sends requests to providers, with a pool of connections for each. It belongs to one event loop."""

    def __init__(self, via: str | None) -> None:
        self._via: Headers = (("via", via),) if via else ()
        self._pools: dict[tuple[str, float], HostPool] = {}

    async def open(
        self, method: str, provider: ProviderSettings, path: str, headers: Headers, body: bytes
    ) -> "UpstreamResponse":
        """Send a request, and wait for the head of its response. A redirect is a response like any other."""
        key = provider.base_url, provider.timeout_s
        if (pool := self._pools.get(key)) is None:
            pool = self._pools[key] = HostPool(*key, proxy=_find_proxy(provider.base_url))
        return await pool.open(method, path, pool.headers + headers + self._via, body)

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()


class HostPool:
    """The connections to one base URL. A request is never sent twice, since the first may have been billed."""

    def __init__(self, base_url: str, timeout_s: float, proxy: SplitResult | None = None) -> None:
        self.base_url, self.timeout_s = base_url, timeout_s
        self.idle: dict[_HostConnection, float] = {}
        """The connections that are free, each with the time since when, oldest first."""
        self._url, self._proxy = urlsplit(base_url), proxy
        self.loop = asyncio.get_running_loop()
        self._sweep: asyncio.TimerHandle | None = None
        self._lookup: asyncio.Task[Any] | None = None
        self._looked_up_at = 0.0

        host = host_header(self._url)
        self.headers: Headers = (("Host", host),)
        """What each request to this base URL must begin with."""
        self._prefix = path_prefix(self._url)
        if proxy and self._url.scheme == "http":
            self.headers += _make_proxy_headers(proxy)
            self._prefix = f"http://{host}{self._prefix}"

    async def open(self, method: str, path: str, headers: Headers, body: bytes) -> "UpstreamResponse":
        """Send a request with just these headers and its length, and wait for the head of its response."""
        if body or method not in ("GET", "HEAD"):
            headers += (("content-length", str(len(body))),)
        target = self._prefix + path
        head = self._encode_head(method, target if target.startswith(("/", "http:")) else f"/{target}", headers)
        response = UpstreamResponse(self, self._take_idle() or await self._connect(), method)
        await response.request(head, body)
        return response

    def release(self, connection: "_HostConnection") -> None:
        """Keep a connection for another request."""
        self.idle[connection] = time.monotonic()
        self._sweep = self._sweep or self.loop.call_later(_KEEP_IDLE_S, self._close_stale)

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        for connection in list(self.idle):
            connection.transport.abort()
        await asyncio.sleep(0)  # Sockets close on the loop's next turn.

    def describe_failure(self, code: str, fault: str) -> UpstreamFailure:
        return UpstreamFailure(code, f"The provider at {self.base_url} {fault}.")

    def _encode_head(self, method: str, target: str, headers: Headers) -> bytes:
        try:
            return encode_head(f"{method} {target} HTTP/1.1", headers, "utf-8")
        except ValueError:
            fault = "was not called: a header holds a control character. Check its key"
            raise self.describe_failure("invalid_header", fault) from None

    def _take_idle(self) -> "_HostConnection | None":
        while self.idle:
            connection, since = self.idle.popitem()
            if time.monotonic() - since < _KEEP_IDLE_S and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    def _close_stale(self) -> None:
        for connection, since in list(self.idle.items()):
            if time.monotonic() - since >= _KEEP_IDLE_S:
                connection.transport.abort()
        self._sweep = self.loop.call_later(_KEEP_IDLE_S, self._close_stale) if self.idle else None

    async def _connect(self) -> "_HostConnection":
        at_proxy = self._proxy is not None
        try:
            async with asyncio.timeout(min(self.timeout_s, _CONNECT_TIMEOUT_S)):
                connection = await self._connect_to(self._proxy or self._url)
                if self._proxy and self._url.scheme == "https":
                    await self._open_tunnel(connection, self._proxy)
                    at_proxy = False
                    secured = await self.loop.start_tls(
                        connection.transport, connection, _tls_context(), server_hostname=self._url.hostname
                    )
                    connection.transport = cast(asyncio.Transport, secured)
                return connection
        except TimeoutError:
            code, fault = "connect_timeout", "did not accept a connection in time. Check its base_url and the network"
        except ssl.SSLCertVerificationError:
            code, fault = "tls_error", "has a certificate that is not trusted. Name its authority in SSL_CERT_FILE"
        except ssl.SSLError:
            code, fault = "tls_error", "failed the TLS handshake. Check whether its base_url should start with http:"
        except (OSError, ValueError, UpstreamFailure) as error:
            code, fault = "connection_failed", "could not be reached. Check that it is running, and its base_url"
            if at_proxy:
                code, fault = "proxy_error", "could not be reached through the proxy. Check HTTPS_PROXY and NO_PROXY"
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                code = "too_many_open_files"
                fault = "was not called: Playhead has too many open files. Raise the limit, as with `ulimit -n`"
        raise self.describe_failure(code, fault)

    async def _connect_to(self, url: SplitResult) -> "_HostConnection":
        # A burst of new connections shares one look-up of the host's name.
        if self._lookup is None or time.monotonic() - self._looked_up_at > _KEEP_ADDRESSES_S:
            lookup = self.loop.getaddrinfo(_encode_host(url), _port_of(url), type=socket.SOCK_STREAM)
            self._lookup, self._looked_up_at = self.loop.create_task(lookup), time.monotonic()
        try:
            addresses = await asyncio.shield(self._lookup)
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=0.25)
        except OSError:
            self._lookup = None
            raise
        tls: dict[str, Any] = {"ssl": _tls_context(), "server_hostname": url.hostname} if url.scheme == "https" else {}
        return (await self.loop.create_connection(lambda: _HostConnection(self), sock=connected, **tls))[1]

    async def _open_tunnel(self, connection: "_HostConnection", proxy: SplitResult) -> None:
        address, response = _format_address(self._url), UpstreamResponse(self, connection, "CONNECT")
        headers = (("Host", address), *_make_proxy_headers(proxy))
        await response.request(self._encode_head("CONNECT", address, headers), b"")
        response.detach()
        if response.status != 200 or connection.transport.is_closing():
            connection.transport.abort()
            raise ConnectionRefusedError


class _HostConnection(asyncio.Protocol):
    """One connection, which hands what it receives to the response that is being read from it."""

    transport: asyncio.Transport

    def __init__(self, pool: HostPool) -> None:
        self.response: UpstreamResponse | None = None
        self._pool = pool

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.response:
            self.response.feed(data)
        else:  # Nothing was asked, so these bytes must not be taken for the next request's response.
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.idle.pop(self, None)
        if self.response:
            self.response.feed_end(cleanly=exc is None)


class UpstreamResponse:
    """A response whose body is still to be read. Its content coding is left as it is. It must be closed."""

    def __init__(self, pool: HostPool, connection: _HostConnection, method: str) -> None:
        self.status = 0
        self.headers: Headers = ()
        self.arrived = False
        """Whether all of the body is here, so that one `read` gives it."""
        self._pool, self._connection, self._method = pool, connection, method
        self._loop = pool.loop
        self._fields: list[tuple[str, str]] = []
        self._unread: list[bytes] = []
        self._unread_bytes = self._head_bytes = 0
        self._is_reusable = self._is_paused = False
        self._failure: tuple[str, str] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0
        self._take: Callable[[bytes], bool] | None = None
        self._timer = self._loop.call_later(pool.timeout_s, self._check_silence)
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        connection.response = self

    @property
    def finished(self) -> bool:
        """Whether all of the body has been read."""
        return self.arrived and not self._unread

    async def request(self, head: bytes, body: bytes) -> None:
        """Write the request, and wait for this response's head, which may come before all of it has been sent."""
        try:
            if self._connection.transport.is_closing():
                self.feed_end(cleanly=False)
            else:
                self._connection.transport.writelines((head, body) if body else (head,))
            while not self.status:
                await self._wait()
        except BaseException:
            self.close()
            raise

    async def read(self) -> bytes:
        """Return what has arrived, after waiting for some. A failure is raised only after the bytes before it."""
        while not (self._unread or self.arrived):
            await self._wait()
        return self._pop_unread()

    async def read_while(self, take: Callable[[bytes], bool]) -> None:
        """Give `take` what each `read` would give, until it returns False, as it must once the body is `finished`.

        It is called as the bytes arrive, which spares a stream's events the waking of a task.
        """
        self._take = take
        try:
            while self._offer():
                await self._wait()
        finally:
            self._take = None

    async def peek(self, size: int) -> bytes:
        """Return at least the first `size` bytes, or all of a shorter body, and leave them for `read`."""
        while self._unread_bytes < size and not self.arrived:
            await self._wait()
        return b"".join(self._unread)

    def close(self) -> None:
        """End the call. The connection goes back to the pool only if both the request and the response were whole."""
        if self._connection.response is not self:
            return
        self.detach()
        transport = self._connection.transport
        if self._is_reusable and not transport.is_closing() and not transport.get_write_buffer_size():
            self._resume()
            self._pool.release(self._connection)
        else:  # Closing would wait to send the rest of a request, which a stalled provider never takes.
            transport.abort()

    def detach(self) -> None:
        """Stop reading from the connection, and leave it open."""
        self._timer.cancel()
        self._connection.response = None
        del self._parser  # It refers back to this object, and so would keep the body in memory.

    def feed(self, data: bytes) -> None:
        """Parse the next bytes from the connection."""
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
            is_http = True
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            is_http = False
        if not is_http:
            self._fail("invalid_reply", "did not answer in HTTP. Check its base_url")
        elif self._head_bytes > _MAX_HEAD_BYTES:
            self._fail("invalid_reply", f"sent over {_MAX_HEAD_BYTES >> 20} MB of headers. Check any proxy before it")
        elif self._take and self._offer():
            self._waiting_since = time.monotonic()
            return
        elif self._unread_bytes > _MAX_UNREAD_BYTES and not (self._is_paused or self.arrived):
            self._is_paused = True
            self._connection.transport.pause_reading()
        if self.status:
            self._wake()

    def feed_end(self, *, cleanly: bool) -> None:
        """Note that the connection has closed, which is the end of a body that states no length."""
        is_chunked = _CHUNKED.search(header(self.headers, "transfer-encoding") or "")
        has_length = is_chunked or header(self.headers, "content-length") is not None
        if cleanly and self.status and not has_length and not self._failure:
            self.arrived = True
        self._fail("connection_lost", "closed the connection without an answer. Try again")

    # httptools calls the five methods whose names start with `on_`.

    def on_message_begin(self) -> None:
        self._fields, self._is_reusable = [], False

    def on_header(self, name: bytes, value: bytes) -> None:
        value = value.translate(None, CONTROL_CHARACTERS).rstrip(b" \t")  # No server may pass those on.
        self._fields.append((name.decode("latin-1").lower(), value.decode("latin-1")))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if self.status or (status < 200 and status != 101):
            return
        if status > 599:
            raise ValueError(status)  # httptools reports this as a fault in parsing.
        self.status, self.headers, self._head_bytes = status, tuple(self._fields), 0
        if self._method in ("HEAD", "CONNECT") or status in (101, 204, 304):
            self.on_message_complete()

    def on_body(self, data: bytes) -> None:
        if self.arrived:
            self._is_reusable = False
        elif self.status:
            self._unread.append(data)
            self._unread_bytes += len(data)
            self._head_bytes = 0

    def on_message_complete(self) -> None:
        if self.status and not self.arrived:
            self.arrived = True
            # llama.cpp offers to keep a connection, then closes it just after a stream, which can lose the next call.
            self._is_reusable = self._parser.should_keep_alive() and ("server", "llama.cpp") not in self.headers

    def _pop_unread(self) -> bytes:
        data, self._unread, self._unread_bytes = b"".join(self._unread), [], 0
        return data

    def _offer(self) -> bool:
        """Give whatever has arrived to the function of `read_while`, and return whether that wants more."""
        if self._take and (self._unread or self.arrived) and not self._take(self._pop_unread()):
            self._take = None
        return self._take is not None

    def _wait(self) -> "asyncio.Future[None]":
        """Return a future for the next thing to happen, or raise the failure that has."""
        if self._failure:
            if not self.status:
                raise self._pool.describe_failure(*self._failure)
            if self._failure[0] == "upstream_timeout":
                message = f"The provider sent nothing more for {self._pool.timeout_s:g} s."
                raise UpstreamFailure("stream_timeout", message)
            raise UpstreamFailure("connection_lost", "The provider's connection broke during its reply.")
        self._resume()
        self._waiter, self._waiting_since = self._loop.create_future(), time.monotonic()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._connection.transport.resume_reading()

    def _fail(self, code: str, fault: str) -> None:
        self._failure, self._is_reusable = self._failure or (code, fault), False
        if not self._connection.transport.is_closing():
            self._connection.transport.abort()
        self._wake()

    def _check_silence(self) -> None:
        """Fail if a reader has waited for too long. One timer serves the whole response, however many parts it has."""
        timeout_s = self._pool.timeout_s
        silence = time.monotonic() - self._waiting_since if self._waiter and not self._waiter.done() else 0
        if silence >= timeout_s:
            self._fail("upstream_timeout", f"gave no answer in {timeout_s:g} s. Try again, or raise its timeout_s")
        else:
            self._timer = self._loop.call_later(timeout_s - silence, self._check_silence)


def host_header(base_url: SplitResult) -> str:
    return _format_address(base_url).removesuffix(f":{_DEFAULT_PORTS[base_url.scheme]}")


def path_prefix(base_url: SplitResult) -> str:
    """A base URL's path, as it is sent."""
    return quote(base_url.path, safe="/%:@!$&'()*+,;=").rstrip("/")


def _find_proxy(base_url: str) -> SplitResult | None:
    """Return the proxy that the environment names for a URL."""
    url, proxies = urlsplit(base_url), urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    # NO_PROXY may name a host with its port, or an IPv6 address without brackets.
    if not proxy or any(map(urllib.request.proxy_bypass, {url.netloc, url.hostname or ""})):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    advice = f"Set {url.scheme.upper()}_PROXY to an HTTP proxy, or add {url.hostname} to NO_PROXY."
    if not proxy.lower().startswith(("http://", "https://")):
        raise UpstreamFailure("proxy_error", f"Playhead cannot use a {proxy.partition(':')[0]} proxy. {advice}")
    try:
        return urlsplit(proxy)
    except ValueError:
        raise UpstreamFailure("proxy_error", f"The proxy's address is not a URL. {advice}") from None


def _make_proxy_headers(proxy: SplitResult) -> Headers:
    if not (proxy.username or proxy.password):
        return ()
    secret = unquote_to_bytes(f"{proxy.username or ''}:{proxy.password or ''}")
    return (("Proxy-Authorization", f"Basic {base64.b64encode(secret).decode()}"),)


def _encode_host(url: SplitResult) -> str:
    host = url.hostname or ""
    return host if host.isascii() else host.encode("idna").decode()


def _port_of(url: SplitResult) -> int:
    return url.port or _DEFAULT_PORTS[url.scheme]


def _format_address(url: SplitResult) -> str:
    host = _encode_host(url)
    return f"[{host}]:{_port_of(url)}" if ":" in host else f"{host}:{_port_of(url)}"


def _tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's authorities, or those in SSL_CERT_FILE, which OpenSSL reads itself."""
    return _load_authorities(os.environ.get("SSL_CERT_FILE"))


@functools.cache
def _load_authorities(file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context()
