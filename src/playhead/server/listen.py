"""Open a listening socket and run an HTTP server on it, with the same settings wherever the gateway runs."""

import asyncio
import contextlib
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future

from playhead.errors import PlayheadError, option
from playhead.server.caller import Handler
from playhead.server.connection import ClientConnection, OpenWork

SHUTDOWN_GRACE_S = 10
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]

_BACKLOG = 2048
_SIGNAL_POLL_S = 0.1
_SHUTDOWN_POLL_S = 0.005


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise PlayheadError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another with {option('port')}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve_until_signal(handler: Handler, listener: socket.socket, *, is_inherited: bool = False) -> None:
    """Serve until a signal comes, and raise it again once stopped. A second Ctrl-C does not wait for calls to end.

    A socket that `is_inherited` from the parent process stays usable by that parent's other children.
    """
    received: list[int] = []

    async def await_signal() -> None:
        while not received:
            await asyncio.sleep(_SIGNAL_POLL_S)

    earlier = {number: signal.signal(number, lambda number, _: received.append(number)) for number in STOP_SIGNALS}
    try:
        with asyncio.Runner(loop_factory=lambda: _new_loop(is_inherited=is_inherited)) as runner:
            runner.run(_serve(handler, listener, await_signal, lambda: signal.SIGINT in received[1:]))
    finally:
        for number, action in earlier.items():
            signal.signal(number, action)
    signal.raise_signal(received[-1])


@contextlib.contextmanager
def serve_in_thread(
    handler: Handler, bound: socket.socket | None = None, *, is_inherited: bool = False
) -> Iterator[str]:
    """Serve in a thread, on a free port unless one is `bound`, and give the address."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    stopping = asyncio.Event()

    async def await_stop() -> None:
        started.set_result(asyncio.get_running_loop())
        await stopping.wait()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: _new_loop(is_inherited=is_inherited)) as runner:
                runner.run(_serve(handler, listener, await_stop))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(PlayheadError(f"The gateway did not start: {error}"))

    with bound or listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=run, name="playhead-gateway", daemon=True)
        thread.start()
        loop = started.result()
        try:
            yield url_of(listener)
        finally:
            loop.call_soon_threadsafe(stopping.set)
            thread.join()


async def _serve(
    handler: Handler,
    listener: socket.socket,
    await_stop: Callable[[], Awaitable[None]],
    is_hurried: Callable[[], bool] = lambda: False,
) -> None:
    """Serve until `await_stop` returns. Requests in hand then get a few seconds, after which they are cancelled."""
    work, loop = OpenWork(), asyncio.get_running_loop()
    try:
        server = await loop.create_server(lambda: ClientConnection(handler, work), sock=listener, backlog=_BACKLOG)
        with contextlib.closing(server):
            await await_stop()
        deadline = time.monotonic() + SHUTDOWN_GRACE_S
        while True:
            # First, so that requests which have just been sent are read.
            await asyncio.sleep(_SHUTDOWN_POLL_S)
            if not (work.connections or work.tasks) or time.monotonic() > deadline or is_hurried():
                break
            for connection in list(work.connections):
                connection.shut_down()
    finally:
        for task in work.tasks.values():
            task.cancel()
        for connection in list(work.connections):
            connection.transport.abort()
        await handler.close()


def _new_loop(*, is_inherited: bool) -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:  # It is an extra.
        # Windows' usual loop would claim the socket for good.
        return asyncio.SelectorEventLoop() if is_inherited else asyncio.new_event_loop()
    return uvloop.new_event_loop()
