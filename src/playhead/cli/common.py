"""What commands share: their options, the store, estimates of cost, and the handling of errors."""

import contextlib
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from playhead.cli.output import progress, tell
from playhead.errors import FilterError, PlayheadError, flag_style, set_process_style
from playhead.text import counted, for_money, format_money, one_line

if TYPE_CHECKING:
    from playhead.experiments.impact.results import ImpactEstimate
    from playhead.experiments.results import Estimate
    from playhead.fixtures.suite.results import SuiteEstimate
    from playhead.settings import Settings
    from playhead.store.store import Store


def _or_the_one_before_the_command(context: typer.Context, config: Path | None) -> Path | None:
    return config or context.find_root().params.get("config")


Json = Annotated[bool, typer.Option("--json", help="Write JSON alone to standard output.")]

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="The settings file. By default PLAYHEAD_CONFIG, else the nearest playhead.toml.",
        callback=_or_the_one_before_the_command,
    ),
]

RecordId = Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, or `last`.")]


def in_local_zone(terms: list[str] | None) -> list[str] | None:
    """Commands show local times, so they read local times. The zone is added only where it changes the meaning."""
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


def where_in_local_zone(where: str | None) -> str | None:
    """`in_local_zone`, for an option that holds a whole filter."""
    return where and " ".join(in_local_zone([where]) or ())


FilterTerms = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILTER",
        callback=in_local_zone,
        help="Terms that must all hold, such as `model:gpt-5* outcome:error since:2h refund`.",
    ),
]

Model = Annotated[
    str | None,
    typer.Option("--model", metavar="M", help="A route, PROVIDER/MODEL, or another model at the same provider."),
]

PromptFile = Annotated[
    Path | None,
    typer.Option(
        "--prompt-file",
        metavar="F",
        help="A prompt file to render with the record's variables. Outside the registry, it is the system prompt.",
    ),
]

Edits = Annotated[
    list[Any] | None,
    typer.Option("--edit", metavar="OLD NEW", parser=tuple, help="Replace text anywhere in the request; repeatable."),
]
"""Pairs of texts, in a command that is registered with `cls=EditingCommand`."""


class EditingCommand(TyperCommand):
    """Gives `--edit` its two values: Typer has no annotation for a repeatable option that takes several."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if "--edit" in parameter.opts:
                parameter.nargs = 2


Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a parameter; repeatable. VALUE is JSON, else text; null removes. A dotted KEY nests.",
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


def parameters(assignments: list[str] | None) -> dict[str, Any]:
    """The values that `--set` gives."""
    return dict(map(_parameter, assignments or ()))


def _parameter(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise PlayheadError(f"--set {assignment} gives no value. Write KEY=VALUE, such as --set temperature=0.")
    try:
        return name.strip(), json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return name.strip(), value


ViaFunction = Annotated[
    str | None,
    typer.Option("--via", metavar="MODULE:FUNCTION", help="Send each recorded input through this function."),
]


_MOST_COUNTED = 5000


@contextmanager
def current_store(config: Path | None) -> Iterator["Store"]:
    """The store with every call so far in it. Any read would catch up too, but in silence."""
    from playhead.store.store import open_store

    with open_store(config) as store:
        with progress("Indexing calls") as report:
            store.catch_up(progress=report)
        yield store


def shared_settings(config: Path | None) -> "Settings":
    """The settings, once the prompts and price lists of a fleet's other machines have been fetched."""
    from playhead.settings import load_settings
    from playhead.store import file_sync

    settings = load_settings(config)
    file_sync.refresh(settings)
    return settings


def why_empty(store: "Store", *, filtered: bool) -> str:
    from playhead.maintenance.migrate import has_embedded_records

    if filtered and (calls := store.count(limit=_MOST_COUNTED + 1)):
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


MaxCalls = Annotated[
    int | None,
    typer.Option("--max-calls", metavar="N", help="The most calls to make, with judges. By default 25 a fixture."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Run --via without asking first. Only a terminal is asked.")]


def the_cap(max_calls: int | None, max_cost_usd: Decimal | None) -> str:
    """A sentence, or nothing where there is no cap."""
    caps = [] if max_calls is None else [counted(max_calls, "call")]
    caps += [] if max_cost_usd is None else [format_money(max_cost_usd)]
    return f"The cap is {' and '.join(caps)}." if caps else ""


def _describe_caps(estimate: "Estimate | SuiteEstimate | ImpactEstimate") -> str:
    warning = " It leaves no room for the whole run." if estimate.cut_short else ""
    return the_cap(estimate.max_calls, estimate.max_cost_usd) + warning


def announce_replays(estimate: "Estimate") -> None:
    plan = f"{counted(estimate.replays, 'replay')} in {_priced(estimate.calls, estimate.cost_usd)}."
    if cap := _describe_caps(estimate):
        tell(f"Up to {plan} {cap}")
    elif estimate.calls > 1:
        tell(plan)


def announce_suite(estimate: "SuiteEstimate", *, yes: bool) -> None:
    """At a terminal, asks before the application runs, unless `yes`."""
    tell(
        f"Testing {counted(estimate.fixtures, 'fixture')}: about {counted(estimate.calls, 'call')} if all is well, "
        f"{for_money(estimate.cost_usd, 'about')}. {_describe_caps(estimate)}"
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
        f"{_priced(estimate.most_calls, estimate.most_cost_usd)}. {_describe_caps(estimate)}"
    )


def _priced(calls: int, usd: Decimal | None) -> str:
    return f"{counted(calls, 'call')}, {for_money(usd, 'about')}"


CHECK_FAILED = 1
"""The command ran, and what it looked at or tried is not all well."""
REFUSED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
"""What a shell reports for a program that SIGPIPE ended."""


class Commands(TyperGroup):
    """Runs one command. Typer itself turns Ctrl-C into exit status 130."""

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
