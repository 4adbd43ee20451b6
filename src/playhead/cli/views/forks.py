"""What `replay thread:ID` shows to people."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from playhead.cli.views.diff import left_out
from playhead.cli.views.tables import line_table
from playhead.evaluators.definition import is_unmeasured
from playhead.experiments.forks.results import Fork, ForkResult
from playhead.text import UNKNOWN, counted, format_money, one_line, short_id

_MOST_ROWS, _MOST_REASONS = 20, 5


def forks_view(result: ForkResult) -> Iterator[RenderableType]:
    """Show a headline, a row for each fork, why any is unknown, and how to look at one."""
    is_unchecked = any(is_unmeasured(fork.scores) for fork in result.forks)
    facts = [
        result.passed and f"{result.passed:,} {'well formed' if is_unchecked else 'passed'}",
        result.failed and f"{result.failed:,} failed",
        result.unknown and f"{result.unknown:,} unknown",
    ]
    own = {True: " The recorded run passes.", False: " The recorded run fails.", None: ""}[result.original_passed]
    outcome = ", ".join(fact for fact in facts if fact)
    headline = f"{counted(len(result.forks), 'fork')} from step {result.start}: {outcome}."
    yield Text(headline + ("" if is_unchecked else own), "bold")
    cost = f", for {format_money(result.cost_usd)}" if result.cost_usd else ""
    runs = f" The program ran {counted(result.program_runs, 'time')}." if result.program_runs else ""
    yield Text(f"{counted(result.calls, 'call')} in all{cost}.{runs}", "dim")
    if result.stopped:
        yield Text(f"Stopped early. {one_line(result.stopped)}", "yellow")

    shown = result.forks[:_MOST_ROWS]
    yield Text()
    yield line_table(["ID", "RESULT", "CALLS", "ANSWER"], [_row(fork) for fork in shown])
    yield from left_out(len(result.forks) - len(shown), "fork")
    yield Text()
    for reason, count in Counter(fork.reason for fork in result.forks if fork.reason).most_common(_MOST_REASONS):
        yield Text(f"{count:,} unknown: {one_line(reason)}", "yellow")
    for reason, count in Counter(filter(None, map(_describe_failure, result.forks))).most_common(_MOST_REASONS):
        yield Text(f"{count:,} failed: {one_line(reason)}")
    if not result.program_runs and {"tool_not_recorded", "cannot_follow"} & {fork.code for fork in result.forks}:
        yield Text("To run the real tools, add the program's command after --.")
    if borrowed := {id for fork in result.forks for id in fork.borrowed}:
        yield Text(f"Tool results were taken from {counted(len(borrowed), 'call')} of other threads.", "dim")
    if is_unchecked:
        yield Text("To say what a good final answer is, give --check.")
    if last := next((fork.final or fork.records[-1] for fork in result.forks if fork.records), None):
        yield Text(f"Compare: playhead diff thread:{short_id(result.original)} thread:{short_id(last)}", "dim")


def _describe_failure(fork: Fork) -> str | None:
    if fork.passed is not False:
        return None
    failed = (": ".join(filter(None, (each.name, each.reason))) for each in fork.scores if each.passed is False)
    return next(failed, f"The program ended with status {fork.exit_code}.")


def _row(fork: Fork) -> list[Text]:
    passed = Text("well formed" if is_unmeasured(fork.scores) else "passed", "green")
    results = {True: passed, False: Text("failed", "red"), None: Text("unknown", "yellow")}
    id = fork.final or next(reversed(fork.records), None)
    return [
        Text(short_id(id) if id else UNKNOWN, "cyan"),
        results[fork.passed],
        Text(f"{len(fork.records):,}"),
        Text(one_line(fork.answer or "") or UNKNOWN),
    ]
