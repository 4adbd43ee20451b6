"""One call to a marked tool: its recorded result if it may not run, and otherwise the recording of its own."""

import inspect
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from playhead.client import tool_gateway
from playhead.client.tool_values import NotRebuilt, describe, rebuild
from playhead.errors import ToolNotRecorded
from playhead.spans import Lookup, LookupReply, ToolSpan, leftover_threads

log = logging.getLogger("playhead")

_CONTEXT = re.compile(
    r"\b(RunContextWrapper|ToolContext|RunContext|RunnableConfig|ToolRuntime|Injected(ToolArg|ToolCallId|State|Store)"
    r"|(Async)?CallbackManager\w*|Callbacks)\b"
)
"""The types of the arguments that a framework fills in, which differ from run to run."""


class ToolInvocation:
    """Raises TypeError if the arguments do not fit the function, as the call itself would."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        signature = inspect.signature(function)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        self._name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        given: dict[str, Any] = {}
        for position, (name, value) in enumerate(bound.arguments.items()):
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= value
            elif not (position == 0 and name in ("self", "cls")) and not _CONTEXT.search(str(parameter.annotation)):
                given[name] = value
        self._call_id = next(filter(None, map(_read_call_id, bound.arguments.values())), None)
        self._input: str | None = None
        try:
            self._input = _dump(describe({name: value for name, value in given.items() if not _is_context(value)}))
        except Exception:
            log.warning("The arguments of %s cannot be written down, so its result is NOT recorded.", self._name)
        self._traceparent, self._thread = tool_gateway.read_traceparent(), threading.current_thread()

    def may_run(self) -> bool:
        self._url, self._reply = tool_gateway.look_up(Lookup(self._name, self._input or "", self._input is None))
        if self._reply.run and self._thread in leftover_threads:
            self._reply = LookupReply()
        self._started_us = time.time_ns() // 1000
        return self._reply.run

    def play(self) -> Any:
        """Return the recorded result, or raise the recorded exception."""
        advice = "Playhead never runs it under playback, a test or a fork. Record a run that makes this call."
        if (span := self._reply.span) is None:
            raise ToolNotRecorded(f"{self._name} has no recorded result for these arguments. {advice}")
        try:
            value = rebuild(json.loads(span.typed)) if span.typed else span.output and json.loads(span.output)
            if span.error is not None and not isinstance(value, Exception):
                raise NotRebuilt("its exception was not kept")
        except Exception as error:
            tool_gateway.look_up(Lookup(self._name, self._input or "", unusable=True))
            raise ToolNotRecorded(f"The recorded result of {self._name} cannot be used: {error}. {advice}") from None
        if span.error is not None and isinstance(value, Exception):
            raise value
        return value

    def record(self, value: Any, *, raised: bool = False) -> None:
        """Record what the function returned or raised. A failure to do so is logged, and never raised."""
        if self._input is None:
            return
        try:
            typed, output = _dump(describe(value, typed=True)), None if raised else _dump(describe(value))
            span = ToolSpan(
                id=os.urandom(12).hex(),
                name=self._name,
                started_us=self._started_us,
                ended_us=time.time_ns() // 1000,
                input=self._input,
                output=output,
                error=f"{type(value).__name__}: {value}".encode(errors="replace").decode() if raised else None,
                call_id=self._call_id,
                marked=True,
                typed=None if typed == output else typed,
            )
            tool_gateway.record(self._url, span, self._traceparent)
        except Exception as error:
            log.warning("The result of %s was NOT recorded: Playhead failed with %s.", self._name, type(error).__name__)


def _is_context(value: object) -> bool:
    return any(_CONTEXT.fullmatch(kind.__name__) for kind in type(value).__mro__)


def _read_call_id(value: object) -> str | None:
    found = getattr(value, "tool_call_id", None) if _is_context(value) else None
    return found if isinstance(found, str) else None


def _dump(data: Any) -> str:
    # Half of a surrogate pair stays as its JSON escape.
    return json.dumps(data, ensure_ascii=False).encode(errors="backslashreplace").decode()
