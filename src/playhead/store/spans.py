"""Give each tool's span to the call that it followed, whichever of the two reaches the store first.

A span is kept, exported and erased with that call. One that follows a call whose text was withheld loses its own.
"""

import contextlib
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from functools import cache
from operator import attrgetter

from msgspec.structs import replace

from playhead.conversation import ToolCall
from playhead.db import exchanges, spans, traits
from playhead.db.database import Connection
from playhead.db.spans import NearbyCall, StoredSpan
from playhead.errors import StoreError
from playhead.exchange import Exchange, Traits
from playhead.spans import ToolSpan
from playhead.store.traits import digest_trace
from playhead.store.withheld import merge_periods, request_cleanup
from playhead.wire import APIS
from playhead.wire.json_values import as_object, parse

_REACH_US = 600_000_000
"""How far from its call a tool may begin, where no trace joins the two."""
_AT_ONCE_US = 10_000_000
"""Calls that end this close together may belong to different runs."""
_MOST_CALLS = 100
_RUN_SESSIONS = ("run-", "pytest-")
_STARTED = attrgetter("started")


def settle(connection: Connection, found: Sequence[Exchange]) -> None:
    """Store the spans in a batch whose calls and traits are stored, and move the earlier spans that those concern."""
    carriers = {each.id: each for each in found if each.span}
    if not carriers and spans.is_empty(connection):
        return
    known, now = spans.find_stored_ids(connection, carriers), int(time.time())
    new = [
        StoredSpan(each.span, each.labels, now, is_fixed=each.span.record is not None)
        for each in carriers.values()
        if each.span and each.id not in known
    ]
    live = spans.find_live_records(connection, [each.span.record for each in new if each.span.record])
    spans.put(connection, [each for each in new if each.span.record in live])
    earlier = spans.load(connection, _find_concerned(connection, found))
    waiting = sorted([*earlier, *(each for each in new if not each.is_fixed)], key=lambda each: each.span.started_us)
    spans.remove(connection, [each.span.id for each in earlier])
    placer = _Placer(connection, waiting)
    placed = {each.span.id: kept for each in waiting if (kept := placer.place(each))}
    spans.put(connection, list(placed.values()))
    if any((kept := placed.get(each.span.id)) is None or kept.span.input != each.span.input for each in earlier):
        request_cleanup(connection)
    spans.expire(connection)


def _find_concerned(connection: Connection, found: Sequence[Exchange]) -> set[str]:
    calls = [each for each in found if not each.span and each.origin.kind == "call"]
    if not (times := [each.withheld.start if each.withheld else each.started_us for each in calls]):
        return set()
    traces = {each.labels.trace_id for each in calls if each.labels.trace_id}
    ids = spans.find_movable(connection, traces, min(times), max(times), _REACH_US)
    if barred := {each.withheld.trace for each in calls if each.withheld and each.withheld.trace}:
        near = spans.list_traces(connection, min(times) - _REACH_US, max(times) + _REACH_US)
        ids.update(id for id, trace in near.items() if digest_trace(trace) in barred)
    return ids


class _Placer:
    def __init__(self, connection: Connection, waiting: Sequence[StoredSpan]) -> None:
        self._connection = connection
        periods = merge_periods(
            (each.span.started_us - _REACH_US, each.span.started_us + _REACH_US) for each in waiting
        )
        withheld = [call for start, end in periods for call in traits.read(connection, start, end)]
        self._withheld = sorted(withheld, key=attrgetter("end"))
        self._by_trace: dict[bytes, list[Traits]] = {}
        for call in withheld:
            self._by_trace.setdefault(call.trace, []).append(call)
        self._calls_on = cache(lambda trace: spans.find_calls_on(connection, trace))
        self._requests = cache(self._read_requests)
        self._answered = cache(lambda id: Counter((each.name, each.input) for each in spans.read(connection, [id])))

    def place(self, stored: StoredSpan) -> StoredSpan | None:
        """The span with its record if that is known, or None if it may not be kept."""
        span, trace = stored.span, stored.labels.trace_id
        withheld = self._by_trace.get(digest_trace(trace), []) if trace else []
        call = None
        if trace and (calls := self._calls_on(trace)):
            before = calls[: bisect_right(calls, span.started_us, key=_STARTED)]
            call = self._find_requester(span, before[-8:]) if span.call_id or span.marked else None
            call = call or (before[-1] if before else calls[0])
        elif not withheld and (span.marked or span.call_id):
            call, withheld = self._find_by_content(stored)
        if not all(each.has_record for each in withheld):
            return None
        if call:
            self._answered(call.id)[span.name, span.input] += 1
        span = replace(span.without_text() if withheld else span, record=call.id if call else None)
        return stored._replace(span=span, settled=call is not None and call.started <= span.started_us)

    def _find_by_content(self, stored: StoredSpan) -> tuple[NearbyCall | None, list[Traits]]:
        """The call that a span followed where no trace says so, and the withheld calls that it may have followed."""
        span, session, moment = stored.span, stored.labels.session, stored.span.started_us
        near = spans.find_calls_near(self._connection, moment, _REACH_US, _MOST_CALLS)
        if not span.marked:
            return self._find_requester(span, [it for it in near if it.started <= moment and not it.trace]), []
        # Each `playhead run` gives its own session to the calls that name none.
        near = [it for it in near if it.session == session or not (it.session or "").startswith(_RUN_SESSIONS)]
        before = [it for it in near if it.started <= moment]
        if requester := self._find_requester(span, before):
            return requester, self._list_withheld(requester.ended + 1, moment)
        # The application called it unasked, so it goes with the nearest call, unless that could be anyone's.
        near = [it for it in near if session and it.session == session] or near
        call = next((it for it in reversed(near) if it.started <= moment), near[0] if near else None)
        if call is None:
            return None, self._list_withheld(moment - _REACH_US, moment + _REACH_US)
        first, last = min(call.ended, moment) - _AT_ONCE_US, max(call.ended, moment)
        is_clear = len({it.user for it in near if it.ended >= first and it.started <= last}) <= 1
        return call if is_clear else None, self._list_withheld(first, last)

    def _find_requester(self, span: ToolSpan, calls: Sequence[NearbyCall]) -> NearbyCall | None:
        """The call whose answer asked for this run of the tool. None where two users may have."""
        arguments, name = as_object(parse(span.input or "", default=None)), span.name.rpartition(".")[2]

        def asks(request: ToolCall) -> bool:
            if span.call_id and request.id:
                return request.id == span.call_id
            given = as_object(request.arguments)
            # A framework may give the tool another name, or convert what the model wrote.
            is_same = all(key in arguments and _is_like(value, arguments[key]) for key, value in given.items())
            return span.marked and is_same and (request.name == name or (bool(given) and given == arguments))

        matching: list[NearbyCall] = []
        for call in sorted(calls, key=attrgetter("ended"), reverse=True):
            if matching and call.ended < matching[0].ended - _AT_ONCE_US:
                break
            if sum(map(asks, self._requests(call.seq))) > self._answered(call.id)[span.name, span.input]:
                matching.append(call)
        ended = [call for call in matching if call.ended <= span.started_us] or matching
        return ended[0] if len({call.user for call in ended}) == 1 else None

    def _read_requests(self, seq: int) -> list[ToolCall]:
        with contextlib.suppress(StoreError):
            exchange = exchanges.load(self._connection, seq, with_request=False)
            answer = APIS[exchange.api].read_response(exchange.response, exchange.status or 200)
            return [part for part in answer.parts if isinstance(part, ToolCall)]
        return []

    def _list_withheld(self, start: int, end: int) -> list[Traits]:
        key = attrgetter("end")
        return self._withheld[bisect_left(self._withheld, start, key=key) : bisect_right(self._withheld, end, key=key)]


def _is_like(written: object, received: object) -> bool:
    if isinstance(written, dict) and isinstance(received, dict):
        return all(key in received and _is_like(value, received[key]) for key, value in written.items())
    return written == received or str(written) == str(received)
