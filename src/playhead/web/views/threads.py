"""Threads as pages show them: a small line for every step, and the content of a few steps at a time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from statistics import fmean
from typing import Literal, get_args

import msgspec

from playhead.conversation import Message, Part, Text, ToolCall
from playhead.evaluators.definition import checks_only_form
from playhead.spans import ToolSpan
from playhead.store.store import Store
from playhead.text import clipped
from playhead.threads.content import StepContent, ToolStep, find_missing_history, read_spans, read_steps
from playhead.threads.thread import Step, Thread
from playhead.web.views.messages import (
    Excerpt,
    MessageView,
    Quotes,
    RecordRow,
    excerpt,
    make_row,
    part_text,
    some_parts_view,
)
from playhead.wire.spelling import as_sent

_MAX_MESSAGES = 20
_MAX_CALLS = 50
_LONGEST_NAME = 200
_ROUNDING_MS = 2
_CUTS = {"length": "cut at the limit", "filtered": "filtered"}

SpanSide = Literal["input", "output", "error"]
_Spans = dict[str | None, list[ToolSpan]]


class SpanView(msgspec.Struct, omit_defaults=True):
    """A tool's or a retriever's own work. Only a step's content has its texts."""

    kind: str
    name: str
    start_ms: float
    duration_ms: float | None
    failed: bool
    input: Excerpt | None = None
    output: Excerpt | None = None
    error: Excerpt | None = None


class StepLine(msgspec.Struct, kw_only=True):
    """A step's place in the tree and in time. `parent` and `consumed_by` are the numbers of other steps."""

    number: int
    row: RecordRow
    parent: int | None
    kind: str
    depth: int
    consumed_by: int | None
    start_ms: float
    """Since the first step began."""
    idle_ms: float | None
    """Since every earlier step ended, or null if one was still under way."""
    is_whole: bool
    """Whether more than its metadata was kept."""
    spans: list[SpanView]


class ThreadTotals(msgspec.Struct, kw_only=True):
    """Each figure covers the steps for which it is known, and is null if there are none."""

    calls: int
    errors: int
    cost_usd: Decimal | None
    unpriced_calls: int
    estimated_calls: int
    input_tokens: int | None
    output_tokens: int | None
    score: float | None


class ThreadView(msgspec.Struct, kw_only=True):
    """A thread, a session or a trace. `final` is the number of the step that a check applies to."""

    ref: str
    totals: ThreadTotals
    started_at: datetime
    duration_ms: float
    final: int
    replay_from: str | None
    """The first record of which more than the metadata was kept."""
    fork_of: str | None
    """The record that the first step replays."""
    unmeasured: bool
    """Whether its scores come only from checks of form, which say nothing of quality."""
    steps: list[StepLine]


class ToolCallView(msgspec.Struct):
    """A tool call, and its result if a later step holds it."""

    call: MessageView
    result: MessageView | None


class StepView(msgspec.Struct, kw_only=True):
    """What a step added. Its `answer` is without the tool calls that `calls` has."""

    step: StepLine
    messages: list[MessageView]
    left_out: int
    """New messages that are too many to show."""
    answer: MessageView | None
    cut: str | None
    """Says so if the answer was filtered, or cut at the limit on tokens."""
    calls: list[ToolCallView]
    spans: list[SpanView]
    system_changed: bool
    dropped: int
    fork_ref: str
    """The run to fork from this step: its own thread, if it stands on another branch than the final answer."""
    missing: str | None
    """Why the history that the provider held before this step cannot be shown."""


def thread_view(store: Store, thread: Thread) -> ThreadView:
    """It reads no bodies."""
    lines, records = _list_lines(thread, read_spans(store, thread.steps)), [step.record for step in thread.steps]
    scores = [line.row.score for line in lines if line.row.score is not None]
    span_ends = (span.start_ms + (span.duration_ms or 0) for line in lines for span in line.spans)
    totals = ThreadTotals(
        calls=len(lines),
        errors=thread.errors,
        cost_usd=thread.cost_usd,
        unpriced_calls=thread.unpriced,
        estimated_calls=sum(line.row.estimated for line in lines),
        input_tokens=_sum_known(record.usage.input_tokens for record in records),
        output_tokens=_sum_known(record.usage.output_tokens for record in records),
        score=fmean(scores) if scores else None,
    )
    return ThreadView(
        ref=thread.ref,
        totals=totals,
        started_at=thread.started_at,
        duration_ms=max([thread.duration_ms, *span_ends]),
        final=thread.final.number,
        replay_from=next((line.row.id for line in lines if line.is_whole), None),
        fork_of=records[0].replay_of,
        unmeasured={checks_only_form(score) for record in records for score in record.evaluation.counted_scores}
        == {True},
        steps=[lines[step.number - 1] for step in thread.in_tree_order()],
    )


def step_views(store: Store, thread: Thread, steps: Sequence[Step], quotes: Quotes = ()) -> Iterator[StepView]:
    """What each of `steps` added, with `quotes` marked."""
    spans, branch = read_spans(store, steps), {step.number for step in thread.branch()}
    lines, read = _list_lines(thread, spans), lru_cache(4)(store.reading)
    spell = lru_cache(4)(lambda id: as_sent(read(id), store.exchange(id)))

    def sent(number: int, place: int, parts: Sequence[Part]) -> MessageView:
        id = thread.steps[number - 1].record.id
        whole, spelled = (each(id).conversation.messages[place] for each in (read, spell))
        return some_parts_view(whole, spelled, parts, id, place, quotes)

    def answered(content: StepContent, parts: Sequence[Part]) -> MessageView:
        id = content.step.record.id
        whole, spelled = (Message("assistant", each.parts) for each in (content.answer, spell(id).answer))
        return some_parts_view(whole, spelled, parts, id, "answer", quotes)

    def call_view(content: StepContent, tool: ToolStep) -> ToolCallView:
        result = None
        if tool.result and tool.result_step and tool.result_place is not None:
            result = sent(tool.result_step, tool.result_place, [tool.result])
            result.parts[0].name = result.parts[0].name or tool.call.name
        return ToolCallView(answered(content, [tool.call]), result)

    for content in read_steps(store, thread, steps):
        number, tools = content.step.number, content.tools[:_MAX_CALLS]
        parent = thread.parent(content.step)
        is_summarised = parent is not None and parent.consumed_by == number
        new = list(zip(content.places, content.messages, strict=True))
        shown = [tool.call for tool in tools]
        rest = [part for part in content.answer.parts if not (isinstance(part, ToolCall) and part in shown)]
        yield StepView(
            step=lines[number - 1],
            messages=[sent(number, place, each.parts) for place, each in new[-_MAX_MESSAGES:] if each.parts],
            left_out=len(content.messages[:-_MAX_MESSAGES]),
            answer=answered(content, rest) if rest else None,
            cut=_CUTS.get(content.answer.stop or ""),
            calls=[call_view(content, tool) for tool in tools],
            spans=[_span_view(thread, each, quotes) for each in spans[content.step.record.id]],
            system_changed=content.system_changed and not is_summarised,
            dropped=0 if is_summarised else content.dropped,
            fork_ref=thread.ref if content.step.depth or number in branch else f"thread:{content.step.record.id}",
            missing=find_missing_history(store, content.step),
        )


def span_excerpt(span: ToolSpan, side: SpanSide, start: int = 0, quotes: Quotes = ()) -> Excerpt | None:
    """A piece of a span's text, if it was kept."""
    text, address = getattr(span, side), f"/api/thread/spans/{span.record}/{span.id}/{side}"
    return excerpt(part_text(Text(text), in_result=True), address, start, quotes) if text else None


def _span_line(thread: Thread, span: ToolSpan) -> SpanView:
    start_ms = max(span.started_us / 1000 - thread.started_at.timestamp() * 1000, 0)
    return SpanView(span.kind, clipped(span.name, _LONGEST_NAME), start_ms, span.latency_ms, span.error is not None)


def _span_view(thread: Thread, span: ToolSpan, quotes: Quotes) -> SpanView:
    texts = {side: span_excerpt(span, side, 0, quotes) for side in get_args(SpanSide)}
    return msgspec.structs.replace(_span_line(thread, span), **texts)


def _list_lines(thread: Thread, spans: _Spans) -> list[StepLine]:
    lines, busy_until = [], thread.started_at
    for step in thread.steps:
        idle_ms = _milliseconds(step.record.created_at - busy_until)
        busy_until = max(busy_until, step.ended_at)
        line = StepLine(
            number=step.number,
            row=make_row(step.record),
            parent=step.parent,
            kind=step.kind,
            depth=step.depth,
            consumed_by=step.consumed_by,
            start_ms=_milliseconds(step.record.created_at - thread.started_at),
            idle_ms=None if idle_ms < -_ROUNDING_MS else max(idle_ms, 0),
            is_whole=step.record.capture == "everything",
            spans=[_span_line(thread, each) for each in spans[step.record.id]],
        )
        lines.append(line)
    return lines


def _sum_known(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _milliseconds(span: timedelta) -> float:
    return span / timedelta(milliseconds=1)
