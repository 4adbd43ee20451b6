"""What every report of an impact says. The terminal, Markdown and HTML only lay it out."""

import json
import shlex
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from rapidfuzz.distance import Prefix

from playhead.errors import RecordNotFound
from playhead.experiments.comparison import ComparedRecord
from playhead.experiments.impact.results import (
    Delta,
    Impact,
    Pair,
    ScenarioImpact,
    SliceImpact,
    advise_a_check,
    shortfall,
)
from playhead.experiments.results import DiffSpan
from playhead.experiments.text_diff import shares_little, word_diff
from playhead.store.store import Store
from playhead.text import (
    UNKNOWN,
    clipped,
    counted,
    format_duration,
    format_money,
    one_line,
    short_id,
)
from playhead.threads.history import whole_call
from playhead.wire.failures import describe_failure

_LONGEST_NAME = 80
_LONGEST_SENTENCE = 1000
_UNFINISHED = {
    "running": "This run is still going, so these figures will change.",
    "interrupted": "These figures are partial: the run was cut short, and can be resumed.",
    "failed": "These figures are partial: the run failed before its end.",
}


class Figure(NamedTuple):
    """One measure's change. `bounds` is the low end, the mean and the high end, in the unit that `change` has."""

    change: str = UNKNOWN
    interval: str = ""
    means: str = ""
    bounds: tuple[float, float, float] | None = None


class ReportRow(NamedTuple):
    name: str
    verdict: str
    records: str
    same_tool: str
    score: Figure
    measures: dict[str, Figure]
    remarks: str


class ReportSlice(NamedTuple):
    """`command` lists its records."""

    name: str
    verdict: str
    remarks: str
    command: str


class Report(NamedTuple):
    """Each text is one line that cannot steer a terminal, though it may hold recorded words."""

    headline: str
    facts: dict[str, str]
    warnings: list[str]
    rows: list[ReportRow]
    slices: list[ReportSlice]
    key: list[str]
    spent: str

    @property
    def remarked(self) -> list[ReportRow]:
        return [row for row in self.rows if row.remarks]

    @property
    def has_tools(self) -> bool:
        return any(row.same_tool != UNKNOWN for row in self.rows)


def report_of(result: Impact) -> Report:
    facts = {
        "Change": result.change,
        "Threads with" if result.threads else "Records": result.filter,
        "Scored by": ", ".join(result.measured_by),
        "Adapted": ", ".join(result.adapted),
    }
    cost = "at an unknown cost" if result.cost_usd is None else f"for {format_money(result.cost_usd)}"
    return Report(
        headline=sentence(result.summary),
        facts={label: sentence(text) for label, text in facts.items() if text},
        warnings=[sentence(warning) for warning in _warnings(result)],
        rows=[_row(scenario, result) for scenario in result.scenarios],
        slices=list(map(_describe_slice, result.slices)),
        key=list(_key(result)),
        spent=f"{counted(result.calls, 'call')}, {cost}. Finding {short_id(result.id)}.",
    )


def sentence(text: str) -> str:
    return one_line(clipped(text, _LONGEST_SENTENCE))


def name_of(scenario: ScenarioImpact) -> str:
    return one_line(clipped(scenario.name, _LONGEST_NAME))


def _name_slice(found: SliceImpact) -> str:
    return f"{one_line(clipped(found.scenario, _LONGEST_NAME))} with {one_line(found.name)}"


def _describe_slice(found: SliceImpact) -> ReportSlice:
    remarks = f"{found.reason} Its filter matches {counted(found.matched, 'record')}."
    return ReportSlice(_name_slice(found), found.verdict, remarks, one_line(f"playhead ls {shlex.quote(found.filter)}"))


def _warnings(result: Impact) -> Iterator[str]:
    if result.status in _UNFINISHED and "cut_short" not in result.note_codes:
        yield _UNFINISHED[result.status]
    if not result.measured_by and all(scenario.reason_code != "not_measured" for scenario in result.scenarios):
        yield f"No evaluator measured quality, so a wrong answer can pass. {advise_a_check()}"
    if result.unaffected:
        yield f"Not replayed, because the change does not alter their requests: {', '.join(result.unaffected)}."
    yield from result.notes


def _key(result: Impact) -> Iterator[str]:
    unit = "thread, from its first changed step to its final answer" if result.threads else "call"
    yield (
        f"Each change is new less old, for one {unit}, with its {result.confidence * 100:.4g}% interval. "
        "Errors are a share of all calls; cost, latency and length are relative to the old mean."
    )
    yield (
        "Worse or better means that the score's interval excludes zero, however small the change. "
        f"Unchanged means that it includes zero, and stays inside the margin of ±{result.margin:g}."
    )
    if any(scenario.same_tool is not None for scenario in result.scenarios):
        yield "Same tool is how often the old recipe, then the new, chose the tools of the recorded answer."


def _row(scenario: ScenarioImpact, result: Impact) -> ReportRow:
    # The headline gives the reason of the first scenario, where that decides the verdict.
    is_in_headline = (scenario.verdict, scenario.reason) == (result.verdict, result.scenarios[0].reason) and (
        result.verdict == "worse" or not result.slices
    )
    old_tool, new_tool = scenario.same_tool_old, scenario.same_tool
    return ReportRow(
        name=name_of(scenario),
        verdict=scenario.verdict,
        records=f"{scenario.records:,}",
        same_tool=" → ".join(f"{share:.0%}" for share in (old_tool, new_tool) if share is not None) or UNKNOWN,
        score=_figure(scenario.score_delta, "{:.2f}".format),
        measures={
            "Errors": _figure(scenario.error_delta, "{:.0%}".format),
            "Cost": _figure(scenario.cost_delta_usd, lambda usd: format_money(Decimal(usd)), relative=True),
            "Latency": _figure(scenario.latency_delta_ms, format_duration, relative=True),
            "Length": _figure(scenario.length_delta, "{:,.0f} chars".format, relative=True),
        },
        remarks=sentence(" ".join(_remarks(scenario, is_in_headline))),
    )


def _remarks(scenario: ScenarioImpact, is_in_headline: bool) -> Iterator[str]:
    """What the headline, the tables and their key leave unsaid."""
    missed = shortfall(sum(scenario.not_replayed.values()), scenario.sampled)
    if scenario.verdict != "unchanged" and not is_in_headline and scenario.reason_code != "not_replayed":
        yield scenario.reason
    if fields := scenario.changed_fields:
        counts = (f"{each.name} in {each.new_differs:,} of {each.pairs:,} ({each.old_differs:,})" for each in fields)
        if len(fields) > 1 or scenario.reason_code != "other_fields":
            yield f"New answers that lack the recorded value, with old ones in brackets: {', '.join(counts)}."
    if scenario.old_errors or scenario.new_errors:
        yield f"Failed calls: {scenario.old_errors:,} old and {scenario.new_errors:,} new, of {scenario.pairs:,} each."
    if scenario.unscored:
        yield f"{counted(scenario.unscored, 'pair')} of answers got no score."
    if scenario.not_replayed:
        causes = "; ".join(f"{cause.rstrip('.')} ({count:,})" for cause, count in scenario.not_replayed.items())
        yield f"{missed}: {causes}."


def _figure(delta: Delta[Any], format_value: Callable[[float], str], *, relative: bool = False) -> Figure:
    """A `relative` change is a share of the old mean, so that scenarios of any size can be compared."""
    if delta.mean is None:
        return Figure()
    means = "" if delta.old is None or delta.new is None else f"{format_value(delta.old)} → {format_value(delta.new)}"
    unit = 1.0
    if relative and delta.old:
        unit, format_value = float(delta.old), "{:.0%}".format
    mean = float(delta.mean) / unit
    if delta.low is None or delta.high is None:
        return Figure(_signed(mean, format_value), means=means)
    low, high = float(delta.low) / unit, float(delta.high) / unit
    if relative and delta.old:
        low = max(low, -1.0)  # No cost, time or length falls below nothing.
    bounds = None if relative and not delta.old else (low, mean, high)
    return Figure(
        _signed(mean, format_value), f"{_signed(low, format_value)} to {_signed(high, format_value)}", means, bounds
    )


def _signed(value: float, format_value: Callable[[float], str]) -> str:
    size = format_value(abs(value))
    return size if size == format_value(0) else f"{'-' if value < 0 else '+'}{size}"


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
    """Slices and scenarios take turns, but those that are worse go first. Texts have at most `longest` characters."""
    groups = [(_name_slice(each), each.verdict, each.worst) for each in result.slices]
    groups += [(name_of(each), each.verdict, _list_examples(each)) for each in result.scenarios]
    ranked = [
        (verdict != "worse", rank, name, pair) for name, verdict, pairs in groups for rank, pair in enumerate(pairs)
    ]
    shown: dict[str, tuple[str, Pair]] = {}
    for *_, name, pair in sorted(ranked, key=lambda entry: entry[:2]):
        shown.setdefault(pair.record, (name, pair))
    is_scored = bool(result.measured_by)
    return [_case(store, name, pair, longest, is_scored) for name, pair in list(shown.values())[:most]]


def _list_examples(scenario: ScenarioImpact) -> tuple[Pair, ...]:
    """By turns, the pairs whose score fell and those that show each changed field."""
    rows = zip_longest(scenario.worst, *(field.examples for field in scenario.changed_fields))
    return tuple(filter(None, chain.from_iterable(rows)))


def _case(store: Store, scenario: str, pair: Pair, longest: int, is_scored: bool) -> WorstCase:
    system, question = _load_question(store, pair.record)
    (old, old_remark), (new, new_remark) = _load_answer(store, pair.old), _load_answer(store, pair.new)
    old_spans, new_spans = _highlight(old, new, longest)
    return WorstCase(
        scenario=scenario,
        record=short_id(pair.record),
        reason=sentence(pair.reason or ""),
        system=clipped(system, longest),
        question=clipped(question, longest),
        answers=(
            ReportAnswer("Old", _caption(pair.old, pair.old_score if is_scored else None, old_remark), old_spans),
            ReportAnswer("New", _caption(pair.new, pair.new_score if is_scored else None, new_remark), new_spans),
        ),
    )


def _caption(id: str, score: float | None, remark: str | None) -> str:
    scored = None if score is None else f"score {score:.2f}"
    return " · ".join(filter(None, [short_id(id), scored, remark and sentence(remark)]))


def _highlight(old: str, new: str, longest: int) -> tuple[tuple[DiffSpan, ...], tuple[DiffSpan, ...]]:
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


def _load_question(store: Store, id: str) -> tuple[str, str]:
    try:
        conversation = whole_call(store, store.reading(id)).conversation
    except RecordNotFound:
        return "", "(This record is no longer in the store.)"
    return conversation.system, conversation.last_question or "(The request has no question in words.)"


def _load_answer(store: Store, id: str) -> tuple[str, str | None]:
    try:
        sample = ComparedRecord.load(store, id)
    except RecordNotFound:
        return "", "no longer in the store"
    if not sample.ok:
        return sample.text or sample.record.error_message or "", f"failed: {describe_failure(sample.record)}"
    calls = [json.dumps(call, ensure_ascii=False) for call in sample.tool_calls]
    return "\n".join(filter(None, [sample.text, *calls])), sample.defect and f"it {sample.defect}"
