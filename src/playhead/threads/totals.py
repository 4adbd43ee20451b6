"""Lists final answers, each with the totals of its thread. Only summaries are read."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from playhead.filters import Filter, Term, parse_filter
from playhead.record import Record, Usage
from playhead.store.store import Store
from playhead.threads.thread import Thread, number_steps

_Number = TypeVar("_Number", int, Decimal)


class ThreadTotals(msgspec.Struct, frozen=True, kw_only=True):
    """A whole thread, with every branch. A sum is None if it is unknown for any step that was answered."""

    id: str
    steps: int
    question: str | None
    duration_ms: float
    cost_usd: Decimal | None
    usage: Usage


class ThreadRow(NamedTuple):
    final: Record
    totals: ThreadTotals


def list_threads(store: Store, terms: Sequence[str], limit: int, before: str | None = None) -> list[ThreadRow]:
    """The newest final answers that match a filter. A vote on any step counts for its thread."""
    parsed = parse_filter(terms)
    wide = [replace(term, field="thread_feedback") if term.field == "feedback" else term for term in parsed.terms]
    chosen = Filter((*wide, Term("final", "=", 1)), parsed.zone)
    finals = list(store.find(chosen, limit=limit, summary=True, before=before))
    threads = {id: link.thread for id, link in store.links([each.id for each in finals]).items()}
    steps = {id: list(store.find(f"thread:{id}", summary=True)) for id in set(threads.values())}
    totals = {id: _add_up(id, found[::-1]) for id, found in steps.items() if found}
    return [ThreadRow(each, found) for each in finals if (found := totals.get(threads.get(each.id, "")))]


def _add_up(id: str, steps: Sequence[Record]) -> ThreadTotals:
    billed = [each for each in steps if each.outcome != "error" or each.usage.input_tokens]
    return ThreadTotals(
        id=id,
        steps=len(steps),
        question=steps[0].preview.question,
        duration_ms=Thread(id, number_steps(steps, {})).duration_ms,
        cost_usd=_sum_known([each.cost.usd for each in billed]),
        usage=Usage(
            input_tokens=_sum_known([each.usage.input_tokens for each in billed]),
            output_tokens=_sum_known([each.usage.output_tokens for each in billed]),
            estimated=any(each.usage.estimated for each in billed),
        ),
    )


def _sum_known(values: Sequence[_Number | None]) -> _Number | None:
    known = [each for each in values if each is not None]
    return sum(known[1:], known[0]) if known and len(known) == len(values) else None
