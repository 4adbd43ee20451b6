"""A run of a tool or a retriever, as a tracer or `@playhead.tool` reported it, and the lookup of recorded results."""

import json
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from hashlib import sha256
from typing import Annotated, Literal
from weakref import WeakSet

import msgspec
from msgspec import Meta

TOOLS_VARIABLE = "PLAYHEAD_TOOLS_FROM"
"""Holds the address of the gateway that answers marked tools. While it is set, they do not run unless it says so."""
leftover_threads: "WeakSet[threading.Thread]" = WeakSet()
"""The threads that a trial started and left running. They outlast the variable, and still must not run marked tools."""
LOOKUP_PATH, RECORD_PATH = "/api/tools/lookup", "/api/tools/record"

_Microseconds = Annotated[int, Meta(ge=0, le=2**57)]


class ToolSpan(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of a tool or a retriever. Times are microseconds since 1970. Text that was not kept is null."""

    id: Annotated[str, Meta(pattern="^[0-9a-f]{24}$", max_length=24)]
    name: str
    kind: Literal["tool", "retriever"] = "tool"
    started_us: _Microseconds
    ended_us: _Microseconds | None = None
    input: str | None = None
    output: str | None = None
    error: str | None = None
    """Why it failed. It may be empty."""
    call_id: str | None = None
    """The id of the model's tool call that it answered."""
    record: str | None = None
    """The id of the call that it followed. It is kept for as long as that call is."""
    marked: bool = False
    """Whether `@playhead.tool` recorded it, so that it can be played back."""
    typed: str | None = None
    """The result or the exception as JSON with its Python types, where `output` does not suffice to rebuild it."""
    key: str | None = None
    """The digest of the name and the arguments, where `input` was masked."""

    @property
    def latency_ms(self) -> float | None:
        return None if self.ended_us is None else max(0, self.ended_us - self.started_us) / 1000

    def without_text(self) -> "ToolSpan":
        """Its name, times and outcome alone, which cannot be played back."""
        return msgspec.structs.replace(self, input=None, output=None, error=self.error and "", typed=None, key=None)


class Lookup(msgspec.Struct, frozen=True):
    """What a marked tool asks before it runs. With `unusable`, it could not rebuild the result that it was given."""

    name: str
    input: str
    unusable: bool = False


class LookupReply(msgspec.Struct, frozen=True):
    """Either the tool may `run`, or `span` holds its result, or it has none."""

    run: bool = False
    span: ToolSpan | None = None


def describe_miss(name: str) -> str:
    return f"The tool {name[:200]} was not run, and has no recorded result for these arguments."


def key_of(name: str, input: str) -> str:
    """What identifies a call to a marked tool, however the JSON of its arguments is spelled."""
    try:
        arguments = json.loads(input, parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    except (ValueError, RecursionError):
        arguments = input
    return sha256(json.dumps([name, arguments], sort_keys=True).encode()).hexdigest()[:32]


class ToolResults:
    """Answers marked tools. Results for the same arguments come in the order recorded, and then the last again."""

    def __init__(self, spans: Iterable[ToolSpan] = ()) -> None:
        self.misses: list[str] = []
        """The name of the tool, for each call that had no result."""
        self._results, self._taken = defaultdict[str, list[ToolSpan]](list), Counter[str]()
        for span in sorted({span.id: span for span in spans}.values(), key=lambda span: span.started_us):
            if span.marked and span.input is not None:
                self._results[span.key or key_of(span.name, span.input)].append(span)

    def take(self, asked: Lookup) -> ToolSpan | None:
        key = key_of(asked.name, asked.input)
        if asked.unusable or not (results := self._results.get(key)):
            self.misses.append(asked.name)
            return None
        self._taken[key] += 1
        return results[min(self._taken[key], len(results)) - 1]
