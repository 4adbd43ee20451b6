"""The `playhead` command. Each subcommand imports what it needs when it runs, so that start-up stays quick."""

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


def main() -> None:
    """Run the command that the process was given."""
    # On Windows, Typer would take a filter such as `gpt*` for a pattern of file names.
    app(prog_name="playhead", windows_expand_args=False)
