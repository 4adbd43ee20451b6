"""What commands share: their options, the store, estimates of cost, and the handling of errors."""

import contextlib
import io
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from playhead.cli.output import progress, tell
from playhead.errors import FilterError, PlayheadError, flag_style, set_process_style
from playhead.text import counted, for_money, format_money, one_line

if TYPE_CHECKING:
    from playhead.experiments.forks.results import ForkEstimate
    from playhead.experiments.impact.results import ImpactEstimate
    from playhead.experiments.results import Estimate
    from playhead.experiments.triage.results import GroupsEstimate
    from playhead.fixtures.suite.results import SuiteEstimate
    from playhead.settings import Settings
    from playhead.store.listing import Hint
    from playhead.store.store import Store


CHECK_FAILED = 1
"""The exit status of a command that ran and found a problem."""
REFUSED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
"""What a shell reports for a program that SIGPIPE ended."""
_MOST_COUNTED = 5000


def _inherit_config(context: typer.Context, config: Path | None) -> Path | None:
    return config or context.find_root().params.get("config")


def add_local_zone(terms: list[str] | None) -> list[str] | None:
    """Make a filter read times as local, since commands show local times. It is changed only where that matters."""
    if not terms:
        return terms
    from datetime import UTC, datetime

    from playhead.filters import parse_filter

    local, now = [*terms, "zone:local"], datetime.now(UTC)
    with contextlib.suppress(FilterError):  # It names its own zone, or the command will report its fault.
        before, after = (parse_filter(each, now=now, long_words=True).terms for each in (terms, local))
        if before != after:
            return local
    return terms


def add_zone_to_where(where: str | None) -> str | None:
    """Do as `add_local_zone` does, for an option that holds a whole filter."""
    return where and " ".join(add_local_zone([where]) or ())


Json = Annotated[bool, typer.Option("--json", help="Write JSON alone to standard output.")]

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The settings file. By default PLAYHEAD_CONFIG, else the nearest playhead.toml.",
        callback=_inherit_config,
    ),
]

RecordId = Annotated[
    str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, `last`, or the provider's id.")
]


FilterTerms = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILTER",
        callback=add_local_zone,
        help="Terms that must all hold, such as `model:gpt-5* outcome:error since:2h refund`.",
    ),
]


Checks = Annotated[
    list[str] | None,
    typer.Option(
        "--check",
        metavar="CHECK",
        help="An evaluator in place of the configured ones, such as contains:policy; repeatable.",
    ),
]

MaxCost = Annotated[
    str | None, typer.Option("--max-cost", metavar="USD", help="The most to spend, with judges, in US dollars.")
]
MaxCalls = Annotated[
    int | None,
    typer.Option("--max-calls", metavar="N", help="The most calls to make, with judges. By default 25 a fixture."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Run --via without asking first. Only a terminal is asked.")]
ViaFunction = Annotated[
    str | None,
    typer.Option("--via", metavar="MODULE:FUNCTION", help="Send each recorded input through this function."),
]


@contextmanager
def current_store(config: Path | None) -> Iterator["Store"]:
    """Open the store and index every call so far, showing progress, which an ordinary read would not."""
    from playhead.store.store import open_store

    with open_store(config) as store:
        with progress("Indexing calls") as report:
            store.catch_up(progress=report)
        yield store


def load_shared_settings(config: Path | None) -> "Settings":
    """Load the settings, after fetching the prompts and price lists of a fleet's other machines."""
    from playhead.settings import load_settings
    from playhead.store import file_sync

    settings = load_settings(config)
    file_sync.refresh(settings)
    return settings


def describe_hint(hint: "Hint") -> str:
    lead = "Showing" if hint.is_applied else "Try"
    return one_line(f"{hint.reason} {lead}: {shlex.quote(hint.filter)}")


def explain_empty(store: "Store", terms: Sequence[str] | None, hints: "Sequence[Hint] | None" = None) -> str:
    """Say why a command found no records, and what to try next."""
    from playhead.maintenance.migrate import has_embedded_records
    from playhead.store.listing import suggest_filters

    if terms and (hints := suggest_filters(store, terms) if hints is None else hints):
        return "\n".join(["No record matches.", *map(describe_hint, hints)])
    if terms and (calls := store.count(limit=_MOST_COUNTED + 1)):
        held = f"over {counted(_MOST_COUNTED, 'call')}" if calls > _MOST_COUNTED else counted(calls, "call")
        return f"No record matches. The store holds {held}; try fewer terms."
    if not store.database.is_embedded and has_embedded_records(store.settings):
        return (
            f"The database holds no calls, but the embedded store in {store.settings.store_path} does.\n"
            "Copy them over with `playhead migrate`."
        )
    return (
        f"No calls are recorded in {store.settings.store_path} yet.\n"
        "Record a program with `playhead run -- python app.py`, or see it done with `playhead demo`."
    )


def describe_caps(max_calls: int | None, max_cost_usd: Decimal | None) -> str:
    """State the caps in a sentence, which is empty if there are none."""
    caps = [] if max_calls is None else [counted(max_calls, "call")]
    caps += [] if max_cost_usd is None else [format_money(max_cost_usd)]
    return f"The cap is {' and '.join(caps)}." if caps else ""


def _describe_run_caps(estimate: "Estimate | SuiteEstimate | ImpactEstimate | ForkEstimate | GroupsEstimate") -> str:
    warning = " It leaves no room for the whole run." if estimate.cut_short else ""
    return describe_caps(estimate.max_calls, estimate.max_cost_usd) + warning


def announce_replays(estimate: "Estimate") -> None:
    plan = f"{counted(estimate.replays, 'replay')} in {_describe_calls(estimate.calls, estimate.cost_usd)}."
    if cap := _describe_run_caps(estimate):
        tell(f"Up to {plan} {cap}")
    elif estimate.calls > 1:
        tell(plan)


def announce_forks(estimate: "ForkEstimate") -> None:
    played = f", after {counted(estimate.played, 'step')} played back" if estimate.played else ""
    calls = _describe_calls(estimate.calls, estimate.cost_usd) if estimate.calls else "no calls"
    plan = f"{counted(estimate.forks, 'fork')} from step {estimate.start}{played}: {calls} if it goes as recorded."
    tell(f"{plan} {_describe_run_caps(estimate)}".strip())


def announce_groups(estimate: "GroupsEstimate") -> None:
    calls = _describe_calls(estimate.calls, estimate.cost_usd)
    tell(f"Testing {counted(estimate.groups, 'group')}: about {calls}. {_describe_run_caps(estimate)}")


def announce_suite(estimate: "SuiteEstimate", *, yes: bool) -> None:
    """Say what a run of fixtures will take. On a terminal, ask before the application runs, unless `yes` is set."""
    tell(
        f"Testing {counted(estimate.fixtures, 'fixture')}: about {counted(estimate.calls, 'call')} if all is well, "
        f"{for_money(estimate.cost_usd, 'about')}. {_describe_run_caps(estimate)}"
    )
    if estimate.max_runs:
        often = f"about {counted(estimate.runs, 'time')} and at most {estimate.max_runs:,}"
        warning = f"The function runs with its real tools, {often}."
        confirm_real_tools(warning, estimate.tools, estimate.marked_tools, yes=yes)


def confirm_real_tools(warning: str, tools: Sequence[str], marked: Sequence[str] = (), *, yes: bool) -> None:
    """Say that the user's code will run, and which tools it called. On a terminal, ask first, unless `yes` is set."""
    spared = f" Those marked with @playhead.tool do not run: {one_line(', '.join(marked))}." if marked else ""
    tell(f"{warning} The recorded runs called {one_line(', '.join(tools)) or 'no tool'}.{spared}")
    if not yes and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("Run it?", abort=True, err=True)


def announce_impact(estimate: "ImpactEstimate") -> None:
    if estimate.resumed:
        tell(f"Resuming an interrupted run, which made {counted(estimate.resumed, 'replay')}. --fresh starts over.")
    usual = _describe_calls(estimate.calls, estimate.cost_usd)
    most = _describe_calls(estimate.most_calls, estimate.most_cost_usd)
    sampled = counted(estimate.records, "thread" if estimate.threads else "record")
    tell(
        f"Estimate: {sampled} of {counted(estimate.scenarios, 'scenario')} in "
        f"{usual}. With repeats where a verdict is open, up to {most}. {_describe_run_caps(estimate)}"
    )


def _describe_calls(calls: int, usd: Decimal | None) -> str:
    return f"{counted(calls, 'call')}, {for_money(usd, 'about')}"


class Commands(TyperGroup):
    """Runs one command, and turns its errors into a message and an exit status. Typer itself handles Ctrl-C."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Write `-tag:old` as `not:tag:old`, since it would be read as an option."""
        name, command, rest = super().resolve_command(ctx, args)
        if command and any(param.name == "terms" for param in command.params):
            from playhead.filters.parse import is_field_term

            rest = [
                f"not:{word[1:]}" if word[:1] == "-" and word[1:2] != "-" and is_field_term(word) else word
                for word in rest
            ]
        return name, command, rest

    def invoke(self, ctx: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        log, handler = logging.getLogger("playhead"), _LogToStandardError(logging.WARNING)
        log.addHandler(handler)
        style_before = set_process_style(flag_style)
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except PlayheadError as error:
            tell(f"Error: {error}")
            raise typer.Exit(REFUSED) from None
        except MemoryError:
            tell("Error: There is not enough memory. Allow more: a call takes several times its own size to read.")
            raise typer.Exit(REFUSED) from None
        except BrokenPipeError:
            # Python flushes standard output once more as it exits, and would complain then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(PIPE_CLOSED) from None
        finally:
            set_process_style(style_before)
            log.removeHandler(handler)


class _LogToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Logging must not fail the work that it reports on, such as a call through the gateway.
        try:
            tell(f"{record.levelname.capitalize()}: {self.format(record)}")
        except OSError:
            self.handleError(record)
