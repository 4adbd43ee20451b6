"""Findings as pages show them, in the words of the other reports."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from playhead.conversation import Message
from playhead.errors import RecordNotFound
from playhead.experiments.comparison import ComparedRecord
from playhead.experiments.explain.examples import find_other_question
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Finding, Kind, kind_of
from playhead.experiments.impact.report import Figure, ReportAnswer, ReportRow, report_of, sentence, worst_cases
from playhead.experiments.impact.report_html import Axis
from playhead.experiments.impact.results import Impact, ScenarioImpact
from playhead.experiments.results import DiffSpan, Status
from playhead.experiments.runner import describe_silence
from playhead.experiments.text_diff import word_diff
from playhead.store.store import Store
from playhead.text import clipped, one_line, short_id
from playhead.threads.thread import load_thread
from playhead.web.views.messages import MessageView, list_quoted_texts, message_view
from playhead.web.views.threads import StepView, step_views
from playhead.wire.failures import describe_failure
from playhead.wire.spelling import as_sent

_SCORE = "Score"
_EDITS_NAMED = 2
_SPENT = re.compile(r"(?<=[.\"]) [\d,]+ calls?(, \$[\d.,]+)?\.$")
"""The end of a summary, which pages show in figures of their own."""


class FindingSummary(msgspec.Struct):
    """How far an experiment has come, and what it has found."""

    id: str
    kind: Kind
    created_at: datetime
    status: Status
    verdict: str
    summary: str
    tried: str
    """What the experiment was about, in words."""
    calls: int
    max_calls: int | None
    cost_usd: Decimal | None
    waiting: str | None
    """Says that the provider is silent, while it is."""


class Example(msgspec.Struct):
    """An answer that passed, or one that did not. `error` says how its call failed.

    `question` is what it answers, if that is not what the explained record asked.
    """

    record: str
    passed: bool
    message: MessageView
    error: str | None
    question: str | None


class ExplanationView(msgspec.Struct):
    """A result of `explain`, with those of its two answers that the store still has."""

    result: Explanation
    examples: list[Example]
    step: StepView | None
    """The step at fault, if a thread has one and it is still stored."""


class Measure(msgspec.Struct):
    """One measure's change. `bounds` holds the interval's low end, the mean and its high end."""

    change: str
    interval: str
    means: str
    bounds: tuple[float, float, float] | None


class ScenarioView(msgspec.Struct):
    """What the change does to one scenario, by the title of each measure."""

    name: str
    verdict: str
    records: str
    same_tool: str | None
    remarks: str
    measures: dict[str, Measure]
    listed_as: str | None
    """The `scenario` under which the finding lists the records that it counted, if it knows them."""


class SliceView(msgspec.Struct):
    """A group of records that loses inside a scenario. `filter` lists them, and `worst` are those that fell most."""

    scenario: str
    name: str
    verdict: str
    reason: str
    filter: str
    matched: int
    worst: list[str]


class ChangedField(msgspec.Struct):
    """A tool's argument or a field of an answer, and in how many pairs each recipe lacks its recorded value."""

    scenario: str
    name: str
    pairs: int
    old_differs: int
    new_differs: int


class AnswerView(msgspec.Struct):
    """An answer, with the words that the other lacks marked."""

    title: str
    record: str
    caption: str
    spans: tuple[DiffSpan, ...]


class WorstRecord(msgspec.Struct):
    """A record whose score fell, and its answers under the old and the new recipe."""

    scenario: str
    record: str
    reason: str
    question: str
    answers: list[AnswerView]


class ImpactView(msgspec.Struct, kw_only=True):
    """A result of `impact`. `reach` is how far each measure's axis goes on either side of zero."""

    facts: dict[str, str]
    warnings: list[str]
    key: list[str]
    margin: float
    reach: dict[str, float]
    scenarios: list[ScenarioView]
    slices: list[SliceView]
    changed_fields: list[ChangedField]
    worst: list[WorstRecord]


class FindingView(msgspec.Struct, omit_defaults=True):
    """A finding, with the part that its kind names. `stopping` holds from a cancellation until it takes effect."""

    finding: FindingSummary
    stopping: bool
    explain: ExplanationView | None = None
    impact: ImpactView | None = None
    request: dict[str, Any] | None = None
    """What started the run, if this API or `playhead impact` did."""
    can_resume: bool = False
    """Whether sending `request` again resumes an impact run that was cut short."""
    command: str | None = None
    """The command that resumes it, if a command started it."""


def summarize_finding(result: Finding, request: dict[str, Any] | None = None) -> FindingSummary:
    return FindingSummary(
        id=result.id,
        kind=kind_of(result),
        created_at=result.created_at,
        status=result.status,
        verdict=result.verdict,
        summary=_SPENT.sub("", sentence(result.summary)),
        tried=sentence(_describe_subject(result, request)),
        calls=result.calls,
        max_calls=result.max_calls,
        cost_usd=result.cost_usd,
        waiting=describe_silence(result.silence) if result.silence and result.status == "running" else None,
    )


def _describe_subject(result: Finding, request: dict[str, Any] | None) -> str:
    if isinstance(result, Impact):
        tried = f"Tried {result.change.rstrip('.')}, on {result.filter or 'all records'}"
        edits = [_describe_edit(*edit) for edit in request["edits"][:_EDITS_NAMED]] if request else []
        return f"{tried}. It {'; it '.join(edits)}" if edits else tried
    subject = f"{'The run that ends in' if result.thread else 'Record'} {short_id(result.record)}"
    return f"{subject}. To pass: {result.good_means}" if result.good_means else subject


def _describe_edit(old: str, new: str) -> str:
    changed = {
        kind: clipped(one_line(" … ".join(span.text for span in word_diff(old, new) if span.kind == kind)), 80)
        for kind in ("removed", "added")
    }
    return ", and ".join(f"{kind} “{text}”" for kind, text in changed.items() if text) or "changed some spacing"


def finding_view(result: Finding, store: Store, *, stopping: bool, request: dict[str, Any] | None) -> FindingView:
    if isinstance(result, Impact):
        return FindingView(
            summarize_finding(result, request), stopping, impact=_impact_view(result, store), request=request
        )
    examples = [_example(store, result, passed=True), _example(store, result, passed=False)]
    view = ExplanationView(result, list(filter(None, examples)), _blamed_step(store, result))
    return FindingView(summarize_finding(result, request), stopping, explain=view, request=request)


def _blamed_step(store: Store, result: Explanation) -> StepView | None:
    if not (result.thread and result.step):
        return None
    try:
        thread = load_thread(store, result.thread)
        return next(step_views(store, thread, [thread.find_step(result.step.record)], list_quoted_texts(result)))
    except RecordNotFound:
        return None


def _example(store: Store, result: Explanation, *, passed: bool) -> Example | None:
    if (id := result.good_answer if passed else result.bad_answer) is None:
        return None
    try:
        call = as_sent(store.reading(id), store.exchange(id))
    except RecordNotFound:
        return None
    error = None if ComparedRecord(call.record).ok else sentence(describe_failure(call.record))
    message = message_view(Message(role="assistant", parts=call.answer.parts), id, "answer")
    return Example(id, passed, message, error, find_other_question(store, call, result))


def _impact_view(result: Impact, store: Store) -> ImpactView:
    report = report_of(result)
    running = result.status == "running"
    # While it runs, the remarks would count records that wait their turn as left out, and the worst would change.
    scenarios = [
        _scenario(row, scenario, has_tools=report.has_tools, remarks="" if running else row.remarks)
        for row, scenario in zip(report.rows, result.scenarios, strict=True)
    ]
    cases = worst_cases(result, store, most=0 if running else 10, longest=4000)
    worst = [
        WorstRecord(case.scenario, case.record, case.reason, case.question, list(map(_answer_view, case.answers)))
        for case in cases
    ]
    reach = {}
    for title in scenarios[0].measures if scenarios else ():
        bounds = [bound for each in scenarios for bound in each.measures[title].bounds or ()]
        reach[title] = Axis.covering([2 * result.margin if title == _SCORE else 0.1, *bounds]).reach
    return ImpactView(
        facts=report.facts,
        warnings=report.warnings,
        key=report.key,
        margin=result.margin,
        reach=reach,
        scenarios=scenarios,
        slices=[
            SliceView(
                *(it.scenario, it.name, it.verdict, it.reason, it.filter),
                # Counted now, as the list that it leads to will be.
                matched=store.count(it.filter),
                worst=[pair.record for pair in it.worst],
            )
            for it in result.slices
        ],
        changed_fields=[
            ChangedField(scenario.name, field.name, field.pairs, field.old_differs, field.new_differs)
            for scenario in result.scenarios
            for field in scenario.changed_fields
        ],
        worst=worst,
    )


def _answer_view(answer: ReportAnswer) -> AnswerView:
    record, _, caption = answer.caption.partition(" · ")
    return AnswerView(answer.title, record, caption, answer.spans)


def _scenario(row: ReportRow, scenario: ScenarioImpact, *, has_tools: bool, remarks: str) -> ScenarioView:
    figures: dict[str, Figure] = {_SCORE: row.score, **row.measures}
    measures = {title: Measure(*figure) for title, figure in figures.items()}
    same_tool, listed_as = row.same_tool if has_tools else None, scenario.name if scenario.record_ids else None
    return ScenarioView(row.name, row.verdict, row.records, same_tool, remarks, measures, listed_as)
