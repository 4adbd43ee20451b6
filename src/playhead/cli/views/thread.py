"""A thread as a waterfall, with what each step added below its bar, and two threads side by side."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec
from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.views.conversation import Indented, part_view
from playhead.cli.views.diff import Item, changes_view, heading, left_out, words_view
from playhead.cli.views.record import describe_vote, join_known
from playhead.conversation import ToolCall
from playhead.experiments.thread_diff import Parting, StepPair, ThreadDifference
from playhead.spans import ToolSpan
from playhead.store.store import Store
from playhead.text import clipped, counted, format_duration, format_money, one_line, short_id
from playhead.threads.content import StepContent, find_missing_history, read_spans, read_steps
from playhead.threads.thread import Step, Thread
from playhead.wire.failures import cause_of

_FIRST_STEPS, _LAST_STEPS, _MOST_FAILURES = 10, 20, 20
_MOST_MESSAGES = 6
_LINES, _SYSTEM_LINES, _FINAL_LINES = 4, 1, 40
_BAR = 20
_DEEPEST = 6
_MOST_PAIRS, _MOST_RECIPES = 30, 5
_KINDS = {
    "handoff": "hand-off from {}",
    "retry": "retry of {}",
    "regenerates": "regenerates {}",
    "subagent": "sub-agent of {}",
    "summary": "summariser",
    "guardrail": "guardrail",
}
_STOPS = {"length": "cut off at the token limit", "filtered": "stopped by the provider's content filter"}
_PARTS = {"input": "input", "answer": "answer", "tool_result": "tool result"}


def thread_view(store: Store, thread: Thread, *, full: bool) -> Iterator[RenderableType]:
    """The totals, then each step. Without `full`, a long thread loses its middle, except for the steps that failed."""
    yield Text.assemble(
        (one_line(thread.ref), "bold cyan"), "  ", (f"{thread.started_at.astimezone():%F %T %z}", "dim")
    )
    yield Text(_describe_totals(thread))
    steps = thread.in_tree_order()
    shown = steps if full else _choose_steps(thread, steps)
    places, spans, last = {step.number: at for at, step in enumerate(steps)}, read_spans(store, shown), -1
    for content in read_steps(store, thread, shown):
        step = content.step
        if hidden := places[step.number] - last - 1:
            yield Text(f"\n… {counted(hidden, 'more step')} (--full shows them)", "dim")
        last = places[step.number]
        yield _StepLine(thread, step)
        depth = min(step.depth, _DEEPEST) + 2
        if missing := find_missing_history(store, step):
            yield Indented(missing, "yellow", depth=depth)
        yield from _input_view(content, depth, full=full)
        yield from _output_view(thread, content, spans[step.record.id], depth, full=full)


def _describe_totals(thread: Thread) -> str:
    cost = "cost unknown" if thread.cost_usd is None else format_money(thread.cost_usd)
    if thread.unpriced and thread.cost_usd is not None:
        cost += f" without {counted(thread.unpriced, 'unpriced step')}"
    failed = f"{thread.errors} failed" if thread.errors else None
    steps = counted(len(thread.steps), "step")
    return join_known(
        steps,
        failed,
        format_duration(thread.duration_ms),
        cost,
        f"answered in step {thread.final.number}" if thread.final.record.outcome == "ok" else "no final answer",
    )


def _choose_steps(thread: Thread, steps: list[Step]) -> list[Step]:
    if len(steps) <= _FIRST_STEPS + _LAST_STEPS + 1:
        return steps
    failed = [step for step in steps if step.record.outcome != "ok"][-_MOST_FAILURES:]
    kept = {step.number for step in (*steps[:_FIRST_STEPS], *failed, thread.final, *steps[-_LAST_STEPS:])}
    return [step for step in steps if step.number in kept]


class _StepLine:
    """A step's name on the left, and on the right its bar in the thread's time, how long it took and its cost."""

    def __init__(self, thread: Thread, step: Step) -> None:
        self._thread, self._step = thread, step

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        thread, step, record = self._thread, self._step, self._step.record
        name = Text.assemble(
            "  " * min(step.depth, _DEEPEST),
            (f"{step.number:<3} ", "bold"),
            (short_id(record.id), "cyan"),
            ("".join(f"  {each}" for each in self._list_relations()), "magenta"),
            (f"  {one_line(record.execution.resolved_model or '')}", "dim"),
        )
        cost = "" if thread.cost_usd is None else f" {format_money(record.cost.usd):>10}"
        figures = Text.assemble(self._draw_bar(), f" {format_duration(record.timing.latency_ms):>6}{cost}")
        name.truncate(max(options.max_width - len(figures) - 1, 12), overflow="ellipsis", pad=True)
        yield Text()
        yield Text(" ", no_wrap=True).join([name, figures])

    def _list_relations(self) -> Iterator[str]:
        thread, step = self._thread, self._step
        parent = thread.parent(step)
        if step.kind in _KINDS:
            yield _KINDS[step.kind].format(step.parent or "an earlier step")
        elif parent and parent.number != step.number - 1:
            yield f"after {parent.number}"
        if step.consumed_by:
            if step.kind == "starts" and thread.steps[step.consumed_by - 1].parent == step.number:
                yield _KINDS["summary"]
            yield f"used by {step.consumed_by}"

    def _draw_bar(self) -> Text:
        thread, step = self._thread, self._step
        whole = timedelta(milliseconds=thread.duration_ms or 1)
        start, end = (
            round(_BAR * ((at - thread.started_at) / whole)) for at in (step.record.created_at, step.ended_at)
        )
        start = min(start, _BAR - 1)
        width = max(end - start, 1)
        bar = ("█" * width, "green" if step.record.outcome == "ok" else "red")
        return Text.assemble(("·" * start, "dim"), bar, ("·" * (_BAR - start - width), "dim"))


def _input_view(content: StepContent, depth: int, *, full: bool) -> Iterator[RenderableType]:
    if content.step.record.capture != "everything":
        yield Indented("Only the metadata of this call was kept.", "dim", depth=depth)
    if content.dropped:
        yield Indented(f"({counted(content.dropped, 'earlier message')} no longer sent)", "dim", depth=depth)
    messages = content.messages
    folded = range(0) if full or len(messages) <= _MOST_MESSAGES else range(1, len(messages) - _MOST_MESSAGES + 2)
    for at, message in enumerate(messages):
        if at not in folded:
            is_system = message.role == "system"
            yield Indented(
                "new system prompt" if is_system and content.system_changed else message.role, "blue", depth=depth
            )
            for part in message.parts:
                yield from part_view(part, None if full else _SYSTEM_LINES if is_system else _LINES, depth + 1)
        elif at == folded.start:
            yield Indented(f"… {counted(len(folded), 'more message')} (--full shows them)", "dim", depth=depth)


def _output_view(
    thread: Thread, content: StepContent, spans: list[ToolSpan], depth: int, *, full: bool
) -> Iterator[RenderableType]:
    step, record = content.step, content.step.record
    is_final = step in thread.finals and record.outcome == "ok"
    lines, spans = None if full else _FINAL_LINES if step is thread.final else _LINES, list(spans)
    said = [part for part in content.answer.parts if not isinstance(part, ToolCall)]
    if said or (is_final and content.tools):
        yield Indented(
            ("final answer" if said else "last answer") if is_final else "answer",
            "bold green" if is_final else "green",
            depth=depth,
        )
        for part in said:
            yield from part_view(part, lines, depth + 1)
    for tool in content.tools:
        yield from part_view(tool.call, lines, depth)
        span = _take_span(spans, tool.call)
        if tool.result:
            yield from part_view(msgspec.structs.replace(tool.result, name=tool.call.name), lines, depth)
        if span:
            yield from _span_view(span, depth, full=full, with_text=not tool.result)
        elif not (tool.result or is_final):
            yield Indented(f"← no result of {one_line(tool.call.name)} was sent back", "dim", depth=depth)
    for span in spans:
        yield from _span_view(span, depth, full=full, with_text=True)
    if cause := cause_of(record):
        status = str(record.status) if (record.status or 0) >= 300 else None
        label = join_known(record.outcome, status, record.error_code, by=" ")
        yield Indented(clipped(one_line(f"{label}: {cause}"), 400), "bold red", depth=depth)
    elif content.answer.stop in _STOPS:
        yield Indented(_STOPS[content.answer.stop], "bold red", depth=depth)
    if failed := [score.name for score in record.evaluation.scores if score.passed is False]:
        yield Indented(one_line(f"failed {', '.join(failed)}"), "red", depth=depth)
    for vote in record.feedback:
        line = one_line(describe_vote(vote))
        yield Indented(line if full else clipped(line, 400), "red" if vote.value == "down" else "green", depth=depth)


def _take_span(spans: list[ToolSpan], call: ToolCall) -> ToolSpan | None:
    """Remove and return the span of a tool call: the one with its id, or else the only one with its name."""
    found = [span for span in spans if call.id and span.call_id == call.id]
    named = [span for span in spans if span.name == call.name and not span.call_id]
    if found := found or (named if len(named) == 1 else []):
        spans.remove(found[0])
    return found[0] if found else None


def _span_view(span: ToolSpan, depth: int, *, full: bool, with_text: bool) -> Iterator[RenderableType]:
    took = None if span.latency_ms is None else f"in {format_duration(span.latency_ms)}"
    line = join_known(f"{span.kind} {span.name}", "ran" if span.error is None else "failed", took, by=" ")
    yield Indented(one_line(f"◆ {line}"), "cyan" if span.error is None else "red", depth=depth)
    texts = {"in": span.input, "out": span.output} if with_text else {}
    for label, text in (texts | {"error": span.error}).items():
        if text:
            yield Indented(f"{label}: {text if full else clipped(one_line(text), 400)}", depth=depth + 1)


def thread_difference_view(difference: ThreadDifference) -> Iterator[RenderableType]:
    """Where two threads parted and how, then their recipes, their steps side by side and their final answers."""
    parted, names = difference.parted, one_line(f"{_shorten(difference.a)} and {_shorten(difference.b)}")
    yield Text(f"{names} {_describe_parting(parted) if parted else 'took the same steps'}.", "bold")
    costs = any(difference.costs_usd) and f"cost {' → '.join(map(format_money, difference.costs_usd))}"
    yield Text(join_known(f"time {' → '.join(map(format_duration, difference.durations_ms))}", costs or None), "dim")
    if parted:
        yield heading(f"Where they parted ({' → '.join(short_id(id or '-') for id in parted.records)})")
        yield Item(words_view(parted.words))
    for recipe in difference.recipes[:_MOST_RECIPES]:
        yield heading(f"Recipe, from {_name_steps(recipe.a, recipe.b)}")
        yield from changes_view(recipe.changes)
    yield from left_out(len(difference.recipes) - _MOST_RECIPES, "recipe")
    if differing := [pair for pair in difference.steps if pair.differs or not (pair.a and pair.b)]:
        yield heading(f"Steps that differ ({len(differing):,} of {len(difference.steps):,})")
        for pair in differing[:_MOST_PAIRS]:
            yield Item(Text(f"{pair.a or '-':>3} {pair.b or '-':>3}  {_describe_pair(pair)}"))
        yield from left_out(len(differing) - _MOST_PAIRS, "step")
    if any(span.kind != "same" for span in difference.answer):
        yield heading("Final answer")
        yield Item(words_view(difference.answer))
    elif parted:
        yield Text("\nThe final answers are the same.")


def _shorten(ref: str) -> str:
    return f"thread:{short_id(ref.removeprefix('thread:'))}" if ref.startswith("thread:") else ref


def _name_steps(a: int | None, b: int | None) -> str:
    return f"steps {a} and {b}" if a and b and a != b else f"step {a or b}"


def _describe_parting(parted: Parting) -> str:
    where = f"parted at {_name_steps(parted.a, parted.b)}"
    if parted.part == "step":
        return f"{where}, which only the {'first' if parted.a else 'second'} took"
    return f"{where}, in the {_PARTS[parted.part]}"


def _describe_pair(pair: StepPair) -> str:
    return ", ".join(_PARTS[part] for part in pair.differs) or f"only in the {'first' if pair.a else 'second'}"
