"""`replay thread:ID`, and the options of commands that run the user's program again."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.common import CHECK_FAILED, REFUSED, announce_forks, confirm_real_tools, current_store
from playhead.cli.output import display_result, progress, tell
from playhead.errors import PlayheadError
from playhead.text import counted, one_line

if TYPE_CHECKING:
    from playhead.experiments.forks.replay import ForkOptions
    from playhead.experiments.forks.spec import Program

Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND]", help="The program that made the run, to run again with its real tools."),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Run the program without asking.")]


def program_of(command: Sequence[str] | None) -> "Program | None":
    if not command:
        return None
    from playhead.server.program import Program

    return Program(command)


def confirm_program(
    program: "Program", runs: int, tools: Sequence[str], marked_tools: Sequence[str], *, yes: bool = False
) -> None:
    command = one_line(shlex.join(program.command))
    warning = f"`{command}` runs with its real tools, at most {counted(runs, 'time')}."
    confirm_real_tools(warning, tools, marked_tools, yes=yes)


def parse_steps(flag: str, assignments: Sequence[str] | None) -> dict[str, str]:
    """The texts of STEP=TEXT, by step."""
    texts: dict[str, str] = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not (equals and name.strip()):
            raise PlayheadError(f"{flag} {assignment[:60]!r} names no step. Write STEP=TEXT, such as {flag} 3=...")
        if texts.setdefault(name.strip(), text) != text:
            raise PlayheadError(f"{flag} is given twice for {name[:60]!r}. Keep one.")
    return texts


def replay_thread(ref: str, options: "ForkOptions", config: Path | None, *, yes: bool, as_json: bool) -> None:
    from playhead.cli.views.forks import forks_view
    from playhead.experiments.forks.replay import ForkJob

    with current_store(config) as store:
        job, program = ForkJob(store, ref, options), options.get("program")
        announce_forks(estimate := job.estimate())
        if program:
            confirm_program(program, estimate.program_runs, estimate.tools, estimate.marked_tools, yes=yes)
        try:
            with progress("Forking") as report:
                result = job.run(report)
        except KeyboardInterrupt:
            tell("Stopped. `playhead ls is:replay` lists the calls that were made.")
            raise
        display_result(result, forks_view(result), as_json=as_json)
    is_checked = bool(options.get("check") or program)
    if is_checked and result.failed:
        raise typer.Exit(CHECK_FAILED)
    if is_checked and result.unknown:
        tell(f"How {counted(result.unknown, 'fork')} would end is not known, so the check has not passed.")
        raise typer.Exit(REFUSED)
