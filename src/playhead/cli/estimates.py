"""What a command says it is about to spend."""

import sys
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.output import tell
from playhead.text import counted, for_money, format_money, one_line

if TYPE_CHECKING:
    from playhead.experiments.impact.results import ImpactEstimate
    from playhead.experiments.results import Estimate
    from playhead.fixtures.suite.results import SuiteEstimate

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Run --via without asking first. Only a terminal is asked.")]


def the_cap(max_calls: int | None, max_cost_usd: Decimal | None) -> str:
    """A sentence, or nothing where there is no cap."""
    caps = [] if max_calls is None else [counted(max_calls, "call")]
    caps += [] if max_cost_usd is None else [format_money(max_cost_usd)]
    return f"The cap is {' and '.join(caps)}." if caps else ""


def announce_replays(estimate: "Estimate") -> None:
    plan = f"{counted(estimate.replays, 'replay')} in {_priced(estimate.calls, estimate.cost_usd)}."
    if cap := the_cap(estimate.max_calls, estimate.max_cost_usd):
        tell(f"Up to {plan} {cap}")
    elif estimate.calls > 1:
        tell(plan)


def announce_suite(estimate: "SuiteEstimate", *, yes: bool) -> None:
    """At a terminal, asks before the application runs, unless `yes`."""
    tell(
        f"Testing {counted(estimate.fixtures, 'fixture')}: about {counted(estimate.calls, 'call')} if all is well, "
        f"{for_money(estimate.cost_usd, 'about')}. {the_cap(estimate.max_calls, estimate.max_cost_usd)}"
    )
    if not estimate.max_runs:
        return
    tools = one_line(", ".join(estimate.tools)) or "no tool"
    tell(
        f"The function runs with its real tools, about {counted(estimate.runs, 'time')} and at most "
        f"{estimate.max_runs:,}. The recorded runs called {tools}."
    )
    if not yes and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("Run it?", abort=True, err=True)


def announce_impact(estimate: "ImpactEstimate") -> None:
    if estimate.resumed:
        tell(f"Resuming an interrupted run, which made {counted(estimate.resumed, 'replay')}. --fresh starts over.")
    tell(
        f"Estimate: {counted(estimate.records, 'record')} of {counted(estimate.scenarios, 'scenario')} in "
        f"{_priced(estimate.calls, estimate.cost_usd)}. With repeats where a verdict is open, up to "
        f"{_priced(estimate.most_calls, estimate.most_cost_usd)}. {the_cap(estimate.max_calls, estimate.max_cost_usd)}"
    )


def _priced(calls: int, usd: Decimal | None) -> str:
    return f"{counted(calls, 'call')}, {for_money(usd, 'about')}"
