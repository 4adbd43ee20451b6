"""The process that runs users' functions. It answers with an empty line after the import, then with the result."""

import asyncio
import importlib
import inspect
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import IO, Any, SupportsFloat

import msgspec

from playhead.conversation import Conversation
from playhead.record import Record
from playhead.wire.json_values import clean
from playhead.wire.provenance import names_history

_ROOT = Path.cwd()

_Request = tuple[str, Record, Conversation]
_Result = tuple[float | None, str | None]


def main() -> None:
    # Ctrl-C reaches the whole process group, and the parent decides when this ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    source, replies = _take_pipes()
    sys.path.insert(0, str(_ROOT))
    requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(source, requests), daemon=True).start()
    # One loop for every call, as a module's async client is bound to the first that it meets.
    with asyncio.Runner() as loop:
        while True:
            replies.write(msgspec.json.encode(clean(_serve(requests.get(), replies, loop))) + b"\n")
            replies.flush()


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the parent's pipes off standard input and output, so that a function's prints go to standard error."""
    pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return pipes


def _listen(source: IO[bytes], requests: "queue.SimpleQueue[_Request]") -> None:
    """Ends the process when the parent is gone, even in the middle of a call."""
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)


def _serve(request: _Request, replies: IO[bytes], loop: asyncio.Runner) -> _Result:
    name, record, conversation = request
    try:
        try:
            module, _, attribute = name.rpartition(":")
            function = getattr(_import_module(module), attribute)
        finally:
            replies.write(b"\n")
            replies.flush()
        takes_conversation = _takes_conversation(function)
        if takes_conversation and names_history(conversation):
            return None, "Not scored: the provider holds part of this conversation, and the store cannot rebuild it."
        returned = function(record, conversation) if takes_conversation else function(record)
        return _read_result(loop.run(returned) if inspect.iscoroutine(returned) else returned)
    except BaseException as error:
        return None, f"{name} raised {type(error).__name__}: {error}"


@cache
def _import_module(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    file = _ROOT / Path(name).expanduser()
    sys.path.insert(1, str(file.parent))
    # Named by its path, so that a file called json.py does not take the place of that module.
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    SourceFileLoader(name, str(file)).exec_module(module)
    return module


def _takes_conversation(function: Callable[..., Any]) -> bool:
    """Whether the second parameter is for the conversation. One with a default is, only if it has that name."""
    second = list(inspect.signature(function).parameters.values())[1:2]
    return any(
        each.kind <= each.POSITIONAL_OR_KEYWORD and (each.default is each.empty or each.name == "conversation")
        for each in second
    )


def _read_result(returned: Any) -> _Result:
    match returned:
        case {"score": value} | {"passed": value}:
            reason = returned.get("reason")
        case (value, reason):
            pass
        case _:
            value, reason = returned, None
    if value is not None and not (isinstance(value, SupportsFloat) and 0 <= float(value) <= 1):
        return None, f"It returned {value!r:.80}. Return True, False, None or a number from 0 to 1."
    return None if value is None else float(value), None if reason is None else str(reason)


if __name__ == "__main__":
    main()
