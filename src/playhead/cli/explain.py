"""`playhead explain`."""

from typing import Annotated

import typer

from playhead.cli.estimates import the_cap
from playhead.cli.group import INTERRUPTED
from playhead.cli.options import Checks, Config, Json, MaxCost, RecordId
from playhead.cli.output import display, progress, tell, write_json
from playhead.cli.store import current_store


def explain(
    record_id: RecordId = "last",
    against: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A record with the other recipe. By default today's, else the nearest."),
    ] = None,
    checks: Checks = None,
    max_calls: Annotated[
        int, typer.Option(metavar="N", help="The most calls to make, with judges and retries: at most 1000.")
    ] = 100,
    max_cost: MaxCost = None,
    force: Annotated[bool, typer.Option("--force", help="Replay despite side effects or a masked request.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Find by experiment why an answer went bad: a prompt line, a parameter, the model, or chance."""
    from playhead.experiments.allowance import SpendLimit
    from playhead.experiments.explain.run import explain as run_explain

    dollars = SpendLimit(max_cost=max_cost).max_cost
    with current_store(config) as store:
        subject = store.get(record_id)
        tell(the_cap(max_calls, dollars))
        with progress("Experimenting") as report:
            result = run_explain(
                subject,
                against=against,
                check=checks or (),
                max_calls=max_calls,
                max_cost=dollars,
                force=force,
                store=store,
                progress=report,
            )
        if as_json:
            write_json(result)
        else:
            from playhead.cli.views.explanation import explanation_view

            display(*explanation_view(result, store))
    if result.status == "interrupted":
        raise typer.Exit(INTERRUPTED)
