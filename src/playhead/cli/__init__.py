"""The `playhead` command. Each subcommand imports what it needs when it runs, so that start-up stays quick."""

import copy
import gc
import sys
from typing import Annotated, Any

import typer

from playhead.cli import (
    alerts,
    case,
    demo,
    experiments,
    fixtures,
    init,
    maintenance,
    mcp,
    prices,
    prompts,
    records,
    score,
    serve,
    tokens,
    transfer,
    triage,
)
from playhead.cli.common import Commands, Config

__all__ = ["app", "main"]

COMMANDS_BY_TASK = {
    "Record calls": ("demo", "init", "run", "serve", "import"),
    "Look at calls": ("ls", "show", "stats", "diff", "tag", "feedback", "score", "prompts", "export"),
    "Debug an answer, or try a change": ("triage", "replay", "explain", "impact", "findings", "mcp"),
    "Keep it as a test": ("promote", "test", "case", "share"),
    "Run it in production": ("tokens", "alerts", "budgets", "prices", "worker"),
    "Look after the store": ("prune", "forget", "verify", "audit", "reindex", "migrate"),
}
_OBJECTS_AT_START, _OBJECTS_LATER = 250_000, 5_000
"""How many new objects set off a search for garbage. Imports make many objects and no garbage."""


class _CommandsByTask(Commands):
    """Lists the commands in the help under one heading for each task."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for names in COMMANDS_BY_TASK.values() for name in names]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                # The limit leaves room for each first sentence, which is wrapped rather than cut.
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    name="playhead",
    cls=_CommandsByTask,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Python's own traceback shows no local variables, which may hold keys and prompts.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

app.command()(demo.demo)
# Whatever follows the program's name is the program's own, with or without `--`.
app.command(context_settings={"allow_interspersed_args": False})(serve.run)
app.command()(serve.serve)
app.command()(records.ls)
app.command()(records.show)
app.command()(records.stats)
app.command()(records.budgets)
app.command()(triage.triage)
app.command(cls=experiments.ProgramCommand)(experiments.replay)
app.command(cls=experiments.ProgramCommand)(experiments.explain)
app.command(cls=experiments.ImpactCommand)(experiments.impact)
app.command()(mcp.mcp)
app.command()(fixtures.share)
app.command()(records.diff)
app.command()(fixtures.promote)
app.command()(fixtures.test)
app.command()(transfer.export)
app.command("import")(transfer.import_)
app.command()(records.tag)
app.command()(records.feedback)
app.command()(score.score)
app.add_typer(alerts.app, name="alerts")
app.add_typer(case.app, name="case")
app.add_typer(experiments.app, name="findings")
app.add_typer(prices.app, name="prices")
app.add_typer(prompts.app, name="prompts")
app.add_typer(tokens.app, name="tokens")
app.command()(maintenance.verify)
app.command()(maintenance.audit)
app.command()(init.init)
app.command()(maintenance.prune)
app.command()(maintenance.forget)
app.command()(maintenance.reindex)
app.command()(maintenance.migrate)
app.command()(serve.worker)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"playhead {version('playhead')}")
        raise typer.Exit


@app.callback()
def _accept_global_options(
    config: Config = None,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A flight recorder and debugger for LLM calls. Start with `playhead demo`."""


def _narrow_app(name: str | None) -> typer.Typer:
    """The application with only this command, since Typer builds every option of every command before it runs one."""
    narrow = copy.copy(app)
    narrow.registered_groups = [each for each in app.registered_groups if each.name == name]
    narrow.registered_commands = [
        each for each in app.registered_commands if each.callback and (each.name or each.callback.__name__) == name
    ]
    # The demo runs other commands.
    return narrow if name != "demo" and (narrow.registered_commands or narrow.registered_groups) else app


def _end_start_up(*_: object) -> None:
    if gc.get_threshold()[0] == _OBJECTS_AT_START:
        gc.set_threshold(_OBJECTS_LATER)


def main() -> None:
    """Run the command that the process was given."""
    gc.set_threshold(_OBJECTS_AT_START)
    gc.callbacks.append(_end_start_up)
    try:
        # On Windows, Typer would take a filter such as `gpt*` for a pattern of file names.
        _narrow_app(next(iter(sys.argv[1:]), None))(prog_name="playhead", windows_expand_args=False)
    finally:
        gc.freeze()  # Python would otherwise search every module for garbage as it exits.
