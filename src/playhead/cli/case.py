"""The `playhead case` commands, which keep a bad answer until it is fixed."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.common import (
    CHECK_FAILED,
    Checks,
    Config,
    Json,
    MaxCalls,
    MaxCost,
    ViaFunction,
    Yes,
    add_zone_to_where,
    announce_suite,
    current_store,
)
from playhead.cli.output import display, display_result, divert_stdout, progress, tell, write_json, write_result
from playhead.text import counted

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep a bad answer as a case until it is fixed.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="A case's name, or its folder.")]
Story = Annotated[str, typer.Option(metavar="TEXT", help="What happened, for the note.", show_default=False)]
Force = Annotated[bool, typer.Option("--force", help="Replay fixtures with side effects or a masked request too.")]


@app.command("open")
def open_(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME] ID...", help="The case's name, which is derived if left out, and its records or threads."
        ),
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="FILTER", callback=add_zone_to_where, help="Take the records that match.")
    ] = None,
    check: Checks = None,
    min_score: Annotated[float | None, typer.Option(metavar="SCORE", help="The lowest score that passes.")] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The share of live replays that must pass; 0.8 by default.")
    ] = None,
    story: Story = "",
    expect: Annotated[
        str, typer.Option(metavar="TEXT", help="The expected behaviour in words, for the note.", show_default=False)
    ] = "",
    finding: Annotated[
        str | None, typer.Option(metavar="ID", help="The finding of explain to quote; by default the records' newest.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Open a case from records, or add records or checks to an open one."""
    from playhead.fixtures.case_notes import FILE_NAME
    from playhead.fixtures.cases.open import open_case, split_name_and_ids

    with current_store(config) as store:
        opening = open_case(
            *split_name_and_ids(words or (), store),
            store=store,
            where=where,
            check=check or (),
            min_score=min_score,
            threshold=threshold,
            story=story,
            expected=expect,
            finding=finding,
        )
    case, verb = opening.case, "Opened" if opening.is_new else "Updated"
    write_result(opening, f"{verb} {case.name}, with {counted(len(case.fixtures), 'fixture')}.", as_json=as_json)
    if not as_json:
        tell(f"Its note is {Path(case.path, FILE_NAME)}. After the fix, run `playhead case close {case.name}`.")
    for warning in opening.warnings:
        tell(f"Warning: {warning}")


@app.command()
def ls(as_json: Json = False, config: Config = None) -> None:
    """List the cases, open ones first."""
    from playhead.cli.views.suite import cases_view
    from playhead.fixtures.case_notes import list_cases
    from playhead.settings import load_settings

    cases = list_cases(load_settings(config))
    if as_json:
        write_json(*cases)
    elif cases:
        display(cases_view(cases))
    else:
        tell("There are no cases yet. Open one with `playhead case open NAME ID`.")


@app.command()
def show(name: Name, as_json: Json = False, config: Config = None) -> None:
    """Show a case's note and its recorded calls. This needs no store and no key."""
    from playhead.cli.views.suite import case_view
    from playhead.fixtures.case_notes import read_case
    from playhead.settings import load_settings

    case = read_case(name, load_settings(config))
    display_result(case, case_view(case), as_json=as_json)


@app.command("close", help="Close a case if the live replays of every fixture meet its checks. Exits 1 if they do not.")
@app.command(
    "verify", help="Replay a case live through today's recipe, and leave it as it is. Exits 1 if it is not fixed."
)
def verify_or_close(
    context: typer.Context,
    name: Name,
    via: ViaFunction = None,
    yes: Yes = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    force: Force = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    from playhead.cli.views.suite import verification_view
    from playhead.fixtures.cases.verify import verify_case
    from playhead.server.suite import via_of

    with current_store(config) as store, progress("Replaying") as report, divert_stdout() if via else nullcontext():
        result = verify_case(
            name,
            store=store,
            close=context.command.name == "close",
            via=via_of(via),
            max_cost=max_cost,
            max_calls=max_calls,
            force=force,
            announce=partial(announce_suite, yes=yes),
            progress=report,
        )
    display_result(result, verification_view(result), as_json=as_json, wrap=False)
    if not result.ok:
        raise typer.Exit(CHECK_FAILED)


@app.command()
def reopen(name: Name, story: Story = "", as_json: Json = False, config: Config = None) -> None:
    """Open a closed case again. Its failures then fail `playhead test` only if no fixture passes."""
    from playhead.fixtures.cases.open import reopen_case
    from playhead.settings import load_settings

    case = reopen_case(name, load_settings(config), story=story)
    write_result(case, f"Reopened {case.name}.", as_json=as_json)
