"""The records that got worst: each one's question, and its old and new answers, read from the store."""

import json
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from playhead.errors import RecordNotFound
from playhead.experiments.hints import failure
from playhead.experiments.impact.results import Impact, Pair
from playhead.experiments.reports.wording import name_of, sentence
from playhead.experiments.results import DiffSpan
from playhead.experiments.sample import ComparedRecord
from playhead.experiments.words import shares_little, word_diff
from playhead.ingest.store import Store
from playhead.text import clipped, short_id


class ReportAnswer(NamedTuple):
    """`caption` has the record's id, its score, and what is plainly wrong with it."""

    title: str
    caption: str
    spans: tuple[DiffSpan, ...]


class WorstCase(NamedTuple):
    scenario: str
    record: str
    reason: str
    system: str
    question: str
    answers: tuple[ReportAnswer, ReportAnswer]


def worst_cases(result: Impact, store: Store, *, most: int, longest: int) -> list[WorstCase]:
    """The scenarios take turns, but those that are worse go first. Texts have at most `longest` characters."""
    ranked = [(rank, scenario, pair) for scenario in result.scenarios for rank, pair in enumerate(scenario.worst)]
    ranked.sort(key=lambda entry: (entry[1].verdict != "worse", entry[0]))
    return [_case(store, name_of(scenario), pair, longest) for _, scenario, pair in ranked[:most]]


def _case(store: Store, scenario: str, pair: Pair, longest: int) -> WorstCase:
    system, question = _asked(store, pair.record)
    (old, old_remark), (new, new_remark) = _answered(store, pair.old), _answered(store, pair.new)
    old_spans, new_spans = _marked(old, new, longest)
    return WorstCase(
        scenario=scenario,
        record=short_id(pair.record),
        reason=sentence(pair.reason or ""),
        system=clipped(system, longest),
        question=clipped(question, longest),
        answers=(
            ReportAnswer("Old", _caption(pair.old, pair.old_score, old_remark), old_spans),
            ReportAnswer("New", _caption(pair.new, pair.new_score, new_remark), new_spans),
        ),
    )


def _caption(id: str, score: float, remark: str | None) -> str:
    return " · ".join(filter(None, [short_id(id), f"score {score:.2f}", remark and sentence(remark)]))


def _marked(old: str, new: str, longest: int) -> tuple[tuple[DiffSpan, ...], tuple[DiffSpan, ...]]:
    """Each with the words that the other lacks marked. Long ones are shown from near their first difference."""
    if old != new and max(len(old), len(new)) > longest:
        skipped = Prefix.similarity(old, new) - longest // 4
        if skipped > 0:
            old, new = f"…{old[skipped:]}", f"…{new[skipped:]}"
    old, new = clipped(old, longest), clipped(new, longest)
    spans = word_diff(old, new)
    if shares_little(spans):
        return (DiffSpan("same", old),), (DiffSpan("same", new),)
    return (
        tuple(span for span in spans if span.kind != "added"),
        tuple(span for span in spans if span.kind != "removed"),
    )


def _asked(store: Store, id: str) -> tuple[str, str]:
    try:
        conversation = store.reading(id).conversation
    except RecordNotFound:
        return "", "(This record is no longer in the store.)"
    return conversation.system, conversation.last_question or "(The request has no question in words.)"


def _answered(store: Store, id: str) -> tuple[str, str | None]:
    try:
        sample = ComparedRecord.load(store, id)
    except RecordNotFound:
        return "", "no longer in the store"
    if not sample.ok:
        return sample.text or sample.record.error_message or "", f"failed: {failure(sample.record)}"
    calls = [json.dumps(call, ensure_ascii=False) for call in sample.tool_calls]
    return "\n".join(filter(None, [sample.text, *calls])), sample.defect and f"it {sample.defect}"
