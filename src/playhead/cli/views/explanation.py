"""What `explain` shows to people."""

from collections.abc import Iterator, Sequence

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from playhead.cli.views.conversation import as_json_text
from playhead.cli.views.diff import Item, heading, left_out
from playhead.errors import RecordNotFound
from playhead.experiments.comparison import ComparedRecord
from playhead.experiments.explain.examples import find_other_question
from playhead.experiments.explain.results import Arm, Cause, Explanation, Rate, Trigger
from playhead.experiments.results import Status
from playhead.store.store import Store
from playhead.text import counted, format_money, format_size, one_line, safe, short_id
from playhead.wire.failures import describe_failure

_UNFINISHED: dict[Status, str] = {
    "running": "It is still running. This is the finding so far.",
    "interrupted": "It was interrupted. This is the finding so far.",
    "failed": "It could not finish. This is the finding so far.",
}
_BAR_WIDTH = 15
_LEAST_NAME = 16
_MOST_CHANGES = 6
_MOST_LINES = 20
_LONGEST_TEXT = 400


def explanation_view(result: Explanation, store: Store) -> Iterator[RenderableType]:
    """The finding in a sentence, the evidence for it, and what to run next."""
    yield Item(Text(one_line(result.summary), "bold"), "")
    if result.status in _UNFINISHED:
        yield Text(_UNFINISHED[result.status], "yellow")
    if result.arms:
        yield Text()
        yield _Arms(result.arms, "PASSED" if result.measures_quality else "AS BEFORE")
    yield from _causes_view(result)
    good, bad = ("A good answer", "A bad answer") if result.measures_quality else ("As before", "Not as before")
    yield from _answer_view("An answer that passes" if result.triggers else good, result.good_answer, result, store)
    yield from _answer_view(bad, result.bad_answer, result, store)
    if shrunk := result.shrunk:
        yield heading("Smallest request that fails")
        sizes = f"{format_size(shrunk.size)} of {format_size(shrunk.original_size)}"
        yield Item(Text(f"{one_line(shrunk.path)}: {sizes}. It failed {shrunk.failed} of {shrunk.trials} times."))
    premises = [f"To pass: {result.good_means.removesuffix('.')}."] if result.good_means else []
    premises += [f"Compared with {result.compared_with}."] if result.compared_with else []
    if notes := [*premises, *result.notes]:
        yield heading("Notes")
        yield from (Item(Text(one_line(note)), "- ") for note in notes)
    cost = "" if result.cost_usd is None else f", {format_money(result.cost_usd)}"
    cost += f", {counted(result.program_runs, 'run')} of the program" * bool(result.program_runs)
    sure = "" if result.confidence is None else f" Confidence {min(result.confidence, 0.99):.0%}."
    yield Text(f"\nFinding {short_id(result.id)}: {counted(result.calls, 'call')}{cost}.{sure}", "dim")
    if result.next_commands:
        yield heading("Next")
        for command in result.next_commands:
            yield _Command(command)
            if (step := result.next_step) and step.command == command:
                yield Text(f"    # Tested: {step.passed} of {step.trials} passed.", "dim")


class _Arms:
    """A table with a row for each arm. Where room is short, the bars are left out and a long name wraps."""

    def __init__(self, arms: Sequence[Arm], title: str) -> None:
        self._arms, self._title = arms, title

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        names = ["ANSWERS", *(one_line(arm.name) for arm in self._arms)]
        rows = [(self._title, "RATE", "95% RANGE"), *map(_figures, self._arms)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        figures = [Text("".join(f"  {cell:>{width}}" for cell, width in zip(row, widths, strict=True))) for row in rows]
        room = options.max_width - len(figures[0])
        bars = [Text(f"  0{'100%':>{_BAR_WIDTH - 1}}"), *(Text("  ") + _bar(arm) for arm in self._arms)]
        if room - len(bars[0]) >= _LEAST_NAME:
            room -= len(bars[0])
            figures = [line + bar for line, bar in zip(figures, bars, strict=True)]
        width = max(min(room, max(Text(name).cell_len for name in names)), len(names[0]))
        for number, (name, line) in enumerate(zip(names, figures, strict=True)):
            first, *rest = Text(name).wrap(console, width)
            first.align("left", width)
            yield Text.assemble(first, line, style="" if number else "bold")
            yield from (Text(f"  {more.plain.rstrip()}") for more in rest)


def _figures(arm: Arm) -> tuple[str, str, str]:
    return f"{arm.passed:,} of {arm.trials:,}", f"{arm.rate:.0%}", f"{arm.low * 100:.0f}-{arm.high:.0%}"


def _bar(rate: Rate) -> Text:
    """The interval on a scale from 0 to 1, with a dot at the rate."""
    low, middle, high = (round(share * (_BAR_WIDTH - 1)) for share in (rate.low, rate.rate, rate.high))
    interval = "─" * (middle - low) + "●" + "─" * (high - middle)
    return Text.assemble(("·" * low, "dim"), (interval, "cyan"), ("·" * (_BAR_WIDTH - 1 - high), "dim"))


def _causes_view(result: Explanation) -> Iterator[RenderableType]:
    if result.causes or result.triggers or result.step:
        title = "What helped" if result.improved else "At fault"
        yield heading(f"{title}, only together" if result.together else title)
        if step := result.step:
            part = "the answer of" if step.part == "answer" else "a tool's result in"
            yield Item(Text.assemble(f"{part} step {step.number}  ", (short_id(step.record), "cyan")))
        for cause in result.causes:
            yield from _cause_view(cause)
        for trigger in result.triggers[:_MOST_LINES]:
            yield from _trigger_view(trigger)
        yield from left_out(len(result.triggers) - _MOST_LINES, "passage")
    if result.paraphrases:
        yield heading("Passed on as")
        for trigger in result.paraphrases[::-1][:_MOST_CHANGES]:
            yield from _trigger_view(trigger)
    if result.suspects:
        yield heading("Still suspected")
        for suspect in result.suspects[:_MOST_CHANGES]:
            yield from _cause_view(suspect, f" ({suspect.chance:.0%} likely)")
        yield from left_out(len(result.suspects) - _MOST_CHANGES, "suspect")
    if result.harmless:
        yield heading("Changed, with no effect found")
        yield from (Item(Text(one_line(change.detail))) for change in result.harmless[:_MOST_CHANGES])
        yield from left_out(len(result.harmless) - _MOST_CHANGES, "change")


def _cause_view(cause: Cause, remark: str = "") -> Iterator[RenderableType]:
    yield Item(Text.assemble(one_line(cause.detail), (remark, "dim")))
    for line in cause.lines[:_MOST_LINES]:
        sign, text = line[:1], line[2:]
        yield Item(_shorten(text, "red" if sign == "-" else "green"), f"  {safe(sign)} ")
    yield from left_out(len(cause.lines) - _MOST_LINES, "line")


def _trigger_view(trigger: Trigger) -> Iterator[RenderableType]:
    step = f", brought in by {short_id(trigger.record)}" if trigger.record else ""
    yield Item(Text.assemble(one_line(trigger.where), (step, "dim")))
    if trigger.text:
        yield Item(_shorten(trigger.text, "yellow"), "  > ")


def _answer_view(title: str, id: str | None, result: Explanation, store: Store) -> Iterator[RenderableType]:
    if id is None:
        return
    yield Text.assemble("\n", (title, "bold"), "  ", (short_id(id), "cyan"))
    try:
        sample = ComparedRecord(store.get(id))
        question = find_other_question(store, store.reading(id), result)
    except RecordNotFound:
        yield Item(Text("(The record is no longer in the store.)", "dim"))
        return
    if question:
        yield Item(_shorten(f"To another question: {one_line(question)}", "dim"))
    if text := one_line(sample.text or ""):
        yield Item(_shorten(text))
    for call in sample.tool_calls[:_MOST_CHANGES]:
        yield Item(_shorten(f"→ {call['name']}({as_json_text(call['arguments'])})", "yellow"))
    yield from left_out(len(sample.tool_calls) - _MOST_CHANGES, "tool call")
    if not sample.ok:
        yield Item(_shorten(describe_failure(sample.record), "red"))
    elif not text and not sample.tool_calls:
        yield Item(Text("(It has no text.)", "dim"))


class _Command:
    """A command to run next. The terminal wraps it, and not Rich, so that it can be copied whole."""

    def __init__(self, command: str) -> None:
        self._command = command

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Sequence[Text]:
        # Rich would cut off whatever is yielded at the terminal's edge.
        console.out(f"  {safe(self._command)}")
        return ()


def _shorten(text: str, style: str = "") -> Text:
    return Text(safe(text[:_LONGEST_TEXT]) + ("…" if len(text) > _LONGEST_TEXT else ""), style)
