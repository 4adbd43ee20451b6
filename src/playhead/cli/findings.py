"""`playhead findings`."""

from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.impact import ImpactCommand, present
from playhead.cli.options import Config, Json
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Open stored results of explain and impact.")

_LISTED = ("id", "created_at", "status", "verdict", "summary", "calls", "cost_usd")


@app.command()
def ls(
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to list at most.")] = 20,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List findings, newest first."""
    from playhead.cli.views.findings import findings_view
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
            present(result, store, markdown=markdown, html=html, as_json=as_json)
        elif html or markdown:
            raise PlayheadError("--html and --markdown are for findings of impact, and this one is of explain.")
        elif as_json:
            write_json(result)
        else:
            display(*explanation_view(result, store))
