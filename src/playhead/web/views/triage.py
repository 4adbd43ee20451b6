"""The groups of triage as their page shows them."""

from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from playhead.errors import RecordNotFound
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Findings
from playhead.experiments.triage.results import FailureGroup, Triage
from playhead.filters import Filter, parse_filter
from playhead.filters.terms import Term
from playhead.record import Record
from playhead.store.store import Store
from playhead.web.views.findings import FindingSummary, summarize_finding
from playhead.web.views.messages import RecordRow, make_row

_MOST_EXPLANATIONS = 3
_FAILURE_TERMS = {
    "feedback": ("feedback:down", "thread_feedback:down not:feedback:down"),
    "evaluator": ("failed:*",),
    "error": ("outcome:error", "outcome:interrupted"),
}
"""The filters that list each way to fail. A check's results are not stored, so it has none."""


class FailedCalls(msgspec.Struct):
    """Those of some calls that failed in one way. `terms` is what `filter` adds to the filter of them all."""

    terms: str
    filter: str
    records: int


class GroupView(msgspec.Struct):
    """A group's typical calls, and the lists of its failed ones."""

    examples: list[RecordRow]
    lists: list[FailedCalls]
    replay: str | None
    """The call to replay, if the group's subject has no answer to explain."""


class TriageView(msgspec.Struct):
    """`groups` is in the order of `triage.groups`."""

    triage: Triage
    groups: list[GroupView]
    failed: list[FailedCalls]
    ungrouped: list[FailedCalls]
    """Empty if no filter can select them: a filter has no OR, so it cannot leave out a group of several terms."""


def triage_view(store: Store, found: Triage) -> TriageView:
    ways = () if found.checks or not found.failed else tuple(_FAILURE_TERMS)
    rest = " ".join([found.filter, *(f"not:{group.terms[0]}" for group in found.groups)])
    has_rest = found.groups and found.ungrouped and all(len(group.terms) == 1 for group in found.groups)
    return TriageView(
        found,
        groups=[_group_view(store, group) for group in found.groups],
        failed=list(_list_failed(store, found.filter, ways)),
        ungrouped=list(_list_failed(store, rest, ways)) if has_rest else [],
    )


def list_explanations(store: Store, filter: str) -> list[FindingSummary]:
    """The latest explanations of calls that match a filter."""
    terms = parse_filter(filter).terms

    def concerns(found: Explanation) -> bool:
        ids = [found.record, *([found.step.record] if found.step else [])]
        return any(store.count(Filter((*terms, Term("id", "=", id)))) for id in ids)

    own = (each for each in Findings(store.settings).list() if isinstance(each, Explanation) and concerns(each))
    return [summarize_finding(each) for each in islice(own, _MOST_EXPLANATIONS)]


def _group_view(store: Store, group: FailureGroup) -> GroupView:
    subject = _read(store, [group.subject.removeprefix("thread:")])
    return GroupView(
        examples=[make_row(record) for record in _read(store, group.examples)],
        lists=list(_list_failed(store, group.filter, group.failures)),
        replay=next((record.id for record in subject if record.outcome != "ok"), None),
    )


def _read(store: Store, ids: Iterable[str]) -> Iterator[Record]:
    for id in ids:
        try:
            yield store.get(id)
        except RecordNotFound:  # It was erased during the search.
            continue


def _list_failed(store: Store, among: str, ways: Iterable[str]) -> Iterator[FailedCalls]:
    for terms in (each for way in ways for each in _FAILURE_TERMS.get(way, ())):
        if records := store.count(filter := f"{among} {terms}".strip()):
            yield FailedCalls(terms, filter, records)
