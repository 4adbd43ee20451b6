"""A transport with connections of its own for each process and event loop, since none can use another's."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, Self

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
