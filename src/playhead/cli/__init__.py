"""The `playhead` command. Each subcommand parses, calls one function and presents, and imports what is heavy late."""

from typing import Annotated

import typer

from playhead.cli import (
    alerts,
    audit,
    budgets,
    case,
    demo,
    diff,
    explain,
    export,
    findings,
    forget,
    impact,
    importing,
    init,
    ls,
    migrate,
    prices,
    promote,
    prompts,
    prune,
    reindex,
    replay,
    run,
    score,
    serve,
    share,
    show,
    stats,
    tag,
    test,
    tokens,
    verify,
    worker,
)
from playhead.cli.group import Commands
from playhead.cli.options import Config, EditingCommand

__all__ = ["app", "main"]

app = typer.Typer(
    name="playhead",
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Python's own traceback shows no local variables, which may hold keys and prompts.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

app.command()(demo.demo)
# Whatever follows the program's name is the program's own, with or without `--`.
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(serve.serve)
app.command()(ls.ls)
app.command()(show.show)
app.command()(stats.stats)
app.command()(budgets.budgets)
app.command(cls=EditingCommand)(replay.replay)
app.command()(explain.explain)
app.command(cls=impact.ImpactCommand)(impact.impact)
app.command()(share.share)
app.command()(diff.diff)
app.command()(promote.promote)
app.command()(test.test)
app.command()(export.export)
app.command("import")(importing.import_)
app.command()(tag.tag)
app.command()(score.score)
app.add_typer(alerts.app, name="alerts")
app.add_typer(case.app, name="case")
app.add_typer(findings.app, name="findings")
app.add_typer(prices.app, name="prices")
app.add_typer(prompts.app, name="prompts")
app.add_typer(tokens.app, name="tokens")
app.command()(verify.verify)
app.command()(audit.audit)
app.command()(init.init)
app.command()(prune.prune)
app.command()(forget.forget)
app.command()(reindex.reindex)
app.command()(migrate.migrate)
app.command()(worker.worker)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"playhead {version('playhead')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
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
