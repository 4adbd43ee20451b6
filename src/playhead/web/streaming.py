"""Long work whose events go to the reader as JSON Lines, and which ends when the reader leaves."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from fastapi.responses import StreamingResponse

from playhead.json_output import to_json

_POLL_S = 0.1

Emit = Callable[[object], None]
Work = Callable[[Emit, threading.Event], None]


class JsonLines(StreamingResponse):
    media_type = "application/jsonl"


def stream_work(work: Work, closing: threading.Event) -> JsonLines:
    """Run `work(emit, stop)`. `stop` is set once the events are no longer read, or `closing` is set."""
    return JsonLines(_read_events(work, closing))


async def _read_events(work: Work, closing: threading.Event) -> AsyncIterator[bytes]:
    loop, stop = asyncio.get_running_loop(), threading.Event()
    lines: asyncio.Queue[bytes | None] = asyncio.Queue()

    def emit(event: object) -> None:
        loop.call_soon_threadsafe(lines.put_nowait, to_json(event) + b"\n")

    def watch_closing() -> None:
        if closing.is_set():
            stop.set()
        elif not stop.is_set():
            loop.call_later(_POLL_S, watch_closing)

    watch_closing()
    # A thread of its own, so that a stuck run holds up neither the server's loop nor another run.
    thread = ThreadPoolExecutor(1)
    working = loop.run_in_executor(thread, contextvars.copy_context().run, work, emit, stop)
    thread.shutdown(wait=False)
    working.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        while line := await lines.get():
            yield line
        await working
    finally:
        stop.set()
