"""Commands that run and list experiments: replay, explain, impact and findings."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from playhead.cli.common import (
    CHECK_FAILED,
    INTERRUPTED,
    REFUSED,
    Checks,
    Config,
    FilterTerms,
    Json,
    MaxCost,
    announce_impact,
    announce_replays,
    current_store,
    describe_caps,
)
from playhead.cli.forks import Command, Yes, confirm_program, parse_steps, program_of, replay_thread
from playhead.cli.output import display, display_result, progress, tell, write_json
from playhead.errors import PlayheadError
from playhead.files import report_os_errors, write_whole
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.experiments.explain.results import ExplainEstimate
    from playhead.experiments.forks.replay import ForkOptions
    from playhead.experiments.impact.results import Impact
    from playhead.progress import Progress
    from playhead.store.store import Store


app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Open stored results of explain and impact.")
_LISTED = ("id", "created_at", "status", "verdict", "summary", "calls", "cost_usd")
_REPORT_MARK = re.compile(rb"<title>Playhead impact: \w+</title>|\n<sub>Playhead: [^\n]*</sub>\s*\Z")
_STANDARD_OUTPUT = "-"
_MARGIN = 0.15
_BARE_VALUES = {"--judge": "", "--markdown": _STANDARD_OUTPUT}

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
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a parameter; repeatable. VALUE is JSON, else text; null removes. A dotted KEY nests.",
    ),
]


class EditingCommand(TyperCommand):
    """Gives `--edit` its two values: Typer has no annotation for a repeatable option that takes several."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if "--edit" in parameter.opts:
                parameter.nargs = 2


class ProgramCommand(EditingCommand):
    """Takes a program only from after `--`, so that a stray word of an unquoted text is never run."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        if len(command := list(ctx.params.get("command") or ())) > after:
            ctx.fail(
                f"Got an extra argument, {command[0][:60]!r}. Put a text with spaces in quotes, and a program after --."
            )
        return rest


class ImpactCommand(EditingCommand):
    """Lets `--judge` and `--markdown` stand with no value, which Typer has no annotation for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = []
        for word, following in zip(args, [*args[1:], "--"], strict=False):
            is_bare = word in _BARE_VALUES and following.startswith("--")
            filled.append(f"{word}={_BARE_VALUES[word]}" if is_bare else word)
        return super().parse_args(ctx, filled)


def replay(
    record_id: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="An id, a unique prefix of one, `last`, or a shared fixture's file; or thread:ID, session:S or "
            "trace:T to fork a run.",
        ),
    ] = "last",
    command: Command = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="STEP", help="A fork's first live step: a number, or a record's id."),
    ] = None,
    answers: Annotated[
        list[str] | None,
        typer.Option("--answer", metavar="STEP=TEXT", help="Fork with another answer for a step; repeatable."),
    ] = None,
    tool_results: Annotated[
        list[str] | None,
        typer.Option(
            "--tool-result",
            metavar="STEP=TEXT",
            help="Fork with another result for a step's tool call; repeatable. STEP.NAME picks one of several.",
        ),
    ] = None,
    n: Annotated[
        int | None,
        typer.Option("-n", metavar="N", help="How many times to send it: once by default, at most 1000."),
    ] = None,
    model: Model = None,
    prompt_file: PromptFile = None,
    edits: Edits = None,
    assignments: Assignments = None,
    checks: Checks = None,
    until_fail: Annotated[
        bool,
        typer.Option("--until-fail", help="Stop at the first answer that fails. -n caps all calls, at 20 by default."),
    ] = False,
    max_calls: Annotated[int | None, typer.Option(metavar="N", help="A cap on the calls of all the forks.")] = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
    key: Annotated[
        str | None, typer.Option(metavar="K", help="Pay once: the same key on the same record gives the stored result.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Send it despite side effects, a masked request or a do_not_replay class.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Send a record's request again, live, and compare the answers; fork a run; or replay a shared fixture."""
    from playhead.threads.thread import is_group

    if is_group(record_id):
        if until_fail or key is not None:
            raise PlayheadError("--until-fail and --key are for one record. To fork a run several times, give -n.")
        options: ForkOptions = {
            "start": start,
            "answer": parse_steps("--answer", answers),
            "tool_result": parse_steps("--tool-result", tool_results),
            "n": n,
            "model": model,
            "prompt_file": prompt_file,
            "edit": edits or (),
            "set": _parse_assignments(assignments),
            "check": checks or (),
            "program": program_of(command),
            "max_calls": max_calls,
            "max_cost": max_cost,
            "force": force,
        }
        replay_thread(record_id, options, config, yes=yes, as_json=as_json)
        return
    if command or start is not None or answers or tool_results or max_calls is not None:
        raise PlayheadError(
            "--from, --answer, --tool-result, --max-calls and a command are for forks of a whole run. "
            "Name the run as thread:ID."
        )
    if _names_a_file(record_id):
        if prompt_file or edits or assignments or checks or until_fail or key is not None:
            raise PlayheadError(
                "A shared fixture has no prompt or answer to change or check. "
                "With a file, give only -n, --model, --max-cost and --force."
            )
        _replay_file(Path(record_id), config, n=n, model=model, max_cost=max_cost, force=force, as_json=as_json)
        return
    params = _parse_assignments(assignments)
    from playhead.cli.views.replays import replay_view
    from playhead.experiments.replay import replay as run_replay

    with current_store(config) as store:
        original = store.get(record_id)
        try:
            with progress("Replaying") as report:
                result = run_replay(
                    original,
                    n=n,
                    model=model,
                    prompt_file=prompt_file,
                    edit=edits or (),
                    set=params,
                    check=checks or (),
                    until_fail=until_fail,
                    max_cost=max_cost,
                    key=key,
                    force=force,
                    store=store,
                    announce=announce_replays,
                    progress=report,
                )
        except KeyboardInterrupt:
            tell(f"Stopped. `playhead ls replay_of:{original.id}` lists the replays that were made.")
            raise
        display_result(result, replay_view(result, store), as_json=as_json)
    if (checks or until_fail) and result.summary.failed:
        raise typer.Exit(CHECK_FAILED)
    if (checks or until_fail) and (unscored := result.summary.replays - result.summary.passed):
        tell(f"{counted(unscored, 'replay')} got no score, so the check has not passed. The hints say why.")
        raise typer.Exit(REFUSED)


def _parse_assignments(assignments: list[str] | None) -> dict[str, Any]:
    params = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise PlayheadError(f"--set {assignment} gives no value. Write KEY=VALUE, such as --set temperature=0.")
        try:
            params[name.strip()] = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            params[name.strip()] = value
    return params


def _names_a_file(argument: str) -> bool:
    # Path.is_file raises for a name that is too long.
    return argument.lower().endswith(".json") or (argument != "last" and os.path.isfile(argument))  # noqa: PTH113


def _replay_file(
    path: Path,
    config: Path | None,
    *,
    n: int | None,
    model: str | None,
    max_cost: str | None,
    force: bool,
    as_json: bool,
) -> None:
    from playhead.cli.views.replays import incident_view
    from playhead.fixtures.files import load
    from playhead.fixtures.fixture import Fixture
    from playhead.fixtures.sharing.format import read_shared
    from playhead.fixtures.sharing.replay import replay_shared
    from playhead.settings.load import load_settings

    if isinstance(load(path), Fixture):
        raise PlayheadError(f"{path} is a promoted fixture. Send it live, and check it, with `playhead test {path}`.")
    shared, settings = read_shared(path), load_settings(config)
    result = replay_shared(shared, settings, n=n, model=model, max_cost=max_cost, force=force, tell=tell)
    display_result(result, incident_view(result), as_json=as_json)


def explain(
    record_id: Annotated[
        str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, `last`, or thread:ID for a whole run.")
    ] = "last",
    command: Command = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A record with the other recipe. By default today's, else the nearest."),
    ] = None,
    checks: Checks = None,
    says: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Ask why the answer says this. It is --check not:contains:TEXT.")
    ] = None,
    shrink: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the smallest request that still fails, as a fixture.")
    ] = None,
    max_calls: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most calls, with judges and retries: 100, or 300 for a thread."),
    ] = None,
    max_cost: MaxCost = None,
    force: Annotated[bool, typer.Option("--force", help="Replay despite side effects or a masked request.")] = False,
    yes: Yes = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Find by experiment why an answer went bad: a step, a passage, a prompt line, the model, or chance."""
    from playhead.cli.views.explanation import explanation_view
    from playhead.explainer import explain as run_explain

    program = program_of(command)
    with current_store(config) as store:
        with ExitStack() as stack:
            bars: list[Progress] = []

            def announce(estimate: "ExplainEstimate") -> None:
                tell(describe_caps(estimate.max_calls, estimate.max_cost_usd))
                if program:
                    confirm_program(program, estimate.max_runs, estimate.tools, estimate.marked_tools, yes=yes)
                # A bar that began earlier would be drawn over the question.
                bars.append(stack.enter_context(progress("Experimenting")))

            result = run_explain(
                record_id,
                against=against,
                check=checks or (),
                says=says,
                shrink=shrink,
                program=program,
                max_calls=max_calls,
                max_cost=max_cost,
                force=force,
                store=store,
                progress=lambda done, total: bars[0](done, total),
                announce=announce,
            )
        display_result(result, explanation_view(result, store), as_json=as_json)
    if result.status == "interrupted":
        raise typer.Exit(INTERRUPTED)


def impact(
    terms: FilterTerms = None,
    model: Model = None,
    prompt_file: PromptFile = None,
    edits: Edits = None,
    assignments: Assignments = None,
    checks: Checks = None,
    judge: Annotated[
        str | None, typer.Option(metavar="[RUBRIC]", help="Have a model compare each two answers, in both orders.")
    ] = None,
    judge_model: Annotated[
        str | None,
        typer.Option(metavar="M", help="A route or PROVIDER/MODEL. By default a configured judge's, else the old one."),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many records of each scenario. By default 40, or a whole session."),
    ] = None,
    threads: Annotated[
        bool, typer.Option("--threads", help="Sample whole threads, fork each at the change, and judge final answers.")
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="Another number draws another sample.")] = 0,
    margin: Annotated[
        float, typer.Option(metavar="SCORE", help="The largest change in score that counts as unchanged.")
    ] = _MARGIN,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for an inconclusive scenario too.")] = False,
    max_calls: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most calls. By default 2,000, or twice what the first round takes."),
    ] = None,
    max_cost: MaxCost = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start over, and do not resume an interrupted run.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replay despite side effects, a masked request or a do_not_replay class.")
    ] = False,
    markdown: Annotated[
        str | None,
        typer.Option(metavar="[FILE]", help="Write Markdown for a pull request, by default in the table's place."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one self-contained page, with plots.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Replay real traffic under the old and a new recipe, and say what the change would do to each scenario."""
    params = _parse_assignments(assignments)
    if as_json and markdown == _STANDARD_OUTPUT:
        raise PlayheadError("--json and --markdown cannot share standard output. Give --markdown a file.")
    for path in (html, None if markdown in (None, _STANDARD_OUTPUT) else markdown):
        if path is not None:
            _require_writable(Path(path))
    from playhead.experiments.cost import SpendLimit
    from playhead.experiments.impact.run import impact as run_impact
    from playhead.experiments.run_logs import keep_start

    latest: dict[str, Impact] = {}
    # The pages can send the first of these again, and none of the second.
    common = {"model": model, "edit": edits, "set": assignments, "check": checks, "sample": sample}
    common |= {"max-calls": max_calls, "max-cost": max_cost}
    further: dict[str, object] = {
        "prompt-file": prompt_file,
        "judge": judge,
        "judge-model": judge_model,
        "seed": seed or None,
    }
    further |= {"margin": None if margin == _MARGIN else margin, "threads": threads, "strict": strict, "force": force}

    def note(so_far: "Impact") -> None:
        if not latest:
            cap = SpendLimit(max_cost=max_cost).max_cost
            request = {
                "filter": so_far.filter,
                "model": model,
                "edits": [list(edit) for edit in edits or ()],
                "params": params,
                "checks": list(checks or ()),
                "sample": sample,
                "max_calls": so_far.max_calls,
                "max_cost": None if cap is None else str(cap),
            }
            command = _spell_impact(terms or [], {**common, **further, "config": config})
            start = {"request": request, "command": command, "needs_command": bool(config or _spell_options(further))}
            keep_start(store.settings, "impact", so_far.id, start)
        latest[so_far.status] = so_far

    with current_store(config) as store:
        try:
            with progress("Replaying") as report:
                result = run_impact(
                    terms or (),
                    model=model,
                    prompt_file=prompt_file,
                    edit=edits or (),
                    set=params,
                    check=checks or (),
                    judge=judge or judge is not None,
                    judge_model=judge_model,
                    sample=sample,
                    threads=threads,
                    seed=seed,
                    margin=margin,
                    strict=strict,
                    max_calls=max_calls,
                    max_cost=max_cost,
                    fresh=fresh,
                    force=force,
                    store=store,
                    announce=announce_impact,
                    progress=report,
                    on_update=note,
                )
        except KeyboardInterrupt:
            if "interrupted" in latest:
                _present_impact(latest["interrupted"], store, markdown=markdown, html=html, as_json=as_json)
            tell("Stopped. The same command goes on from here, without paying twice.")
            raise
        _present_impact(result, store, markdown=markdown, html=html, as_json=as_json)
    if not result.passed:
        raise typer.Exit(CHECK_FAILED)


def _spell_impact(terms: list[str], options: Mapping[str, object]) -> str:
    words = _spell_options(options)
    looks_like_option = any(term.startswith("-") for term in terms)
    return shlex.join(["playhead", "impact", *([*words, "--", *terms] if looks_like_option else [*terms, *words])])


def _spell_options(options: Mapping[str, object]) -> list[str]:
    """A list repeats its option, a tuple gives it several values, and None or False leaves it out."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                values = () if value is True else value if isinstance(value, tuple) else (value,)
                words += [f"--{name}", *map(str, values)]
    return words


def _present_impact(
    result: "Impact", store: "Store", *, markdown: str | None, html: Path | None, as_json: bool
) -> None:
    from playhead.cli.views.impact import impact_view
    from playhead.experiments.impact.report_html import impact_html
    from playhead.experiments.impact.report_markdown import impact_markdown

    if as_json:
        write_json(result)
    elif markdown == _STANDARD_OUTPUT:
        sys.stdout.write(impact_markdown(result, store))
    else:
        display(*impact_view(result, store))
    if markdown not in (None, _STANDARD_OUTPUT):
        _write_report(Path(markdown), impact_markdown(result, store))
    if html:
        _write_report(html, impact_html(result, store))


def _require_writable(path: Path) -> None:
    """Check the path before any call is paid for. An earlier report is deleted, so that it cannot mislead."""
    is_new = not os.path.lexists(path)
    with report_os_errors("write", path):
        path.open("ab").close()
        if is_new:
            path.unlink()
        elif path.is_file() and _REPORT_MARK.search(path.read_bytes()):
            path.resolve().unlink()


def _write_report(path: Path, text: str) -> None:
    with report_os_errors("write", path):
        write_whole(path, text.encode(), private=False)
    tell(f"Wrote {path}.")


@app.command()
def ls(
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to list at most.")] = 20,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List findings, newest first."""
    from playhead.cli.views.tables import findings_view
    from playhead.experiments.findings import Findings, kind_of
    from playhead.settings import load_settings

    results = Findings(load_settings(config)).list()
    if as_json:
        for result in results[:limit]:
            write_json({"kind": kind_of(result)} | {name: getattr(result, name) for name in _LISTED})
    elif results:
        display(findings_view(results[:limit]))
        if len(results) > limit:
            tell("There are more. Raise --limit.")
    else:
        tell("There are no findings yet. Make one with `playhead explain` or `playhead impact`.")


@app.command(cls=ImpactCommand)
def show(
    finding_id: Annotated[
        str, typer.Argument(metavar="ID", help="A finding's id, a unique prefix, or `last`.")
    ] = "last",
    markdown: Annotated[
        str | None, typer.Option(metavar="[FILE]", help="For impact: write Markdown, by default in the table's place.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For impact: write one self-contained page.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show a finding as its command did, with no model call."""
    from playhead.cli.views.explanation import explanation_view
    from playhead.experiments.findings import finding
    from playhead.experiments.impact.results import Impact

    with current_store(config) as store:
        result = finding(finding_id, store=store)
        if isinstance(result, Impact):
            _present_impact(result, store, markdown=markdown, html=html, as_json=as_json)
        elif html or markdown:
            raise PlayheadError("--html and --markdown are for findings of impact, and this one is of explain.")
        else:
            display_result(result, explanation_view(result, store), as_json=as_json)
