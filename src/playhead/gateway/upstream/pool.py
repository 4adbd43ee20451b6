"""Send requests over pooled connections.

aiohttp connects, writes and parses. Its `ClientSession` is left out: the cookies, redirects and payloads that it adds
are not wanted in a relay, and cost CPU on every call. So `pyproject.toml` holds aiohttp to one minor version.
"""

import asyncio
import functools

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter

from playhead.exchange import Headers
from playhead.gateway.upstream.failures import FAULTS, failure_of
from playhead.gateway.upstream.reply import UpstreamResponse, hang_up
from playhead.gateway.upstream.way import ConnectionConfig
from playhead.settings import ProviderSettings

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
