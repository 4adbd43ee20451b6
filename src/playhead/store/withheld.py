"""Keep a tracer's span, or a late replay, from bringing in the text of a call that was withheld or forgotten.

Such a call leaves its `Traits`. A span that arrives later is compared with them, and one that came first is erased.
"""

import secrets
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from playhead.db import chain, exchanges, records, state, traits
from playhead.db import delete as erasure
from playhead.db.database import Connection
from playhead.db.sql import groups
from playhead.exchange import Exchange, Traits, sources_of
from playhead.store.traits import SKEW_US, SPAN_FORMATS, is_span, read_traits
from playhead.wire.parse import read_exchange

_LONGEST_LEAD_US = 120_000_000
"""How long before a call its span may begin, as one does that covers an SDK's retries."""
_STILL_UNDER_WAY_US = 600_000_000
"""A call that begins later than this after its source was forgotten comes from a copy, such as a fixture."""
_CLEANUP_PENDING = "unscrubbed"


def add_calls(connection: Connection, calls: Sequence[Traits]) -> None:
    """Keep the traits of withheld calls, and erase the spans about them that are in the store already."""
    if not (new := traits.add(connection, calls)):
        return
    known = _WithheldCalls(new)
    for start, end in merge_periods((call.start, call.end) for call in new):
        near = traits.find_overlapping(connection, SPAN_FORMATS, start - _LONGEST_LEAD_US, start, end)
        if spans := [seq for seq, span in _read_stored_traits(connection, near) if known.has(span)]:
            _erase(connection, spans)


def erase_late_calls(connection: Connection, added: Mapping[int, Exchange]) -> set[str]:
    """Erase the new calls that were under way when one of their sources was forgotten, and return their ids."""
    made = {seq: sources for seq, each in added.items() if each.origin.kind != "call" and (sources := sources_of(each))}
    forgotten = chain.find_tombstones(connection, set[str]().union(*made.values()), "forgotten")
    erased, late = {id: row.erased for id, row in forgotten.items()}, []
    for seq, sources in made.items():
        call = added[seq]
        if any(call.started_us <= erased[id] + _STILL_UNDER_WAY_US for id in sources if id in erased):
            erased[call.id] = call.started_us
            late.append(seq)
    if late:
        _erase(connection, late)
    return {added[seq].id for seq in late}


def _erase(connection: Connection, seqs: Sequence[int]) -> None:
    erasure.erase(connection, seqs, "forgotten")
    request_cleanup(connection)


def request_cleanup(connection: Connection) -> None:
    """Note that erased text is still in the database's files."""
    state.put(connection, _CLEANUP_PENDING, secrets.token_hex(8).encode())


def add_stored_calls(connection: Connection, seqs: Sequence[int]) -> None:
    """Keep the traits of calls that the caller is about to forget."""
    traits.add(connection, [call for _, call in _read_stored_traits(connection, seqs)])


def find_withheld_spans(connection: Connection, batch: Iterable[Exchange]) -> set[str]:
    """The ids of the spans in a batch that must stay out."""
    spans = {each.id: each for each in batch if is_span(each)}
    periods = [(each.started_us - SKEW_US, each.started_us + (each.latency_us or 0)) for each in spans.values()]
    if not (calls := [call for start, end in merge_periods(periods) for call in traits.read(connection, start, end)]):
        return set()
    known = _WithheldCalls(calls)
    return {id for id, each in spans.items() if known.has(read_traits(each, read_exchange(each).record))}


def read_pending_cleanup(connection: Connection) -> bytes | None:
    """A token, if the indexer erased records and their text is still in the store's pieces."""
    return state.get(connection, _CLEANUP_PENDING)


def clear_pending_cleanup(connection: Connection, token: bytes) -> None:
    """Note that the cleanup is done, unless more records were erased since the token was read."""
    state.remove_if_unchanged(connection, _CLEANUP_PENDING, token)


class _WithheldCalls:
    """Withheld calls, arranged so that a span is compared with only a few of them."""

    def __init__(self, calls: Iterable[Traits]) -> None:
        self._calls = sorted(calls, key=attrgetter("start"))
        self._longest = max(call.end - call.start for call in self._calls)
        self._by_link: dict[object, list[Traits]] = defaultdict(list)
        for call in self._calls:
            for link in filter(None, (call.id, call.under, call.trace, *call.response_ids)):
                self._by_link[link].append(call)

    def has(self, span: Traits) -> bool:
        first = bisect_left(self._calls, span.start - self._longest, key=attrgetter("start"))
        during = self._calls[first : bisect_right(self._calls, span.end, key=attrgetter("start"))]
        links = (span.id, span.under, span.trace, *span.response_ids)
        linked = (call for link in links for call in self._by_link.get(link, ()))
        return any(_is_same_call(span, call) for calls in (during, linked) for call in calls)


def _is_same_call(span: Traits, call: Traits) -> bool:
    """Whether a span describes this call: by its ids if they decide, or else by its times, texts and counts."""

    def differ(name: str) -> bool:
        ours, theirs = getattr(span, name), getattr(call, name)
        return bool(ours and theirs and ours != theirs)

    def agree(name: str) -> bool:
        return bool(getattr(span, name) and getattr(span, name) == getattr(call, name))

    # A span that a rule kept out may come in once the rule is lifted.
    if span.id == call.id or span.embeds != call.embeds or (call.has_record and not span.whole):
        return False
    if call.under == span.id or span.under == call.id:
        return True
    overlaps = span.start <= call.end and call.start <= span.end
    is_near = span.start - SKEW_US <= call.end and call.start <= span.end + SKEW_US
    if not is_near or (call.is_span and (not overlaps or differ("trace") or span.under == call.under)):
        return False
    if not span.response_ids.isdisjoint(call.response_ids):
        # Some local servers repeat their ids.
        return not differ("answer") and (not differ("question") or (overlaps and not differ("user")))
    if not span.issuers.isdisjoint(call.issuers) or any(map(differ, ("trace", "user", "answer"))):
        return False
    if agree("whole"):
        return overlaps or agree("trace")
    if differ("question"):
        return overlaps and agree("answer") and agree("output_tokens") and agree("input_tokens")
    is_alike = agree("question") or agree("answer") or (agree("input_tokens") and agree("output_tokens"))
    return overlaps and is_alike and not differ("output_tokens")


def _read_stored_traits(connection: Connection, seqs: Sequence[int]) -> Iterator[tuple[int, Traits]]:
    """The traits of the applications' calls among these records, leaving out any that are damaged."""
    for group in groups(seqs):
        envelopes = exchanges.load_envelopes(connection, group)
        for seq, record in records.read_undamaged(connection, envelopes):
            if record.kind == "call":
                yield seq, read_traits(envelopes[seq], record)


def merge_periods(periods: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Widen the periods by the most that clocks may differ, and join those that overlap."""
    merged: list[list[int]] = []
    for start, end in sorted((start - SKEW_US, end + SKEW_US) for start, end in periods):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged
