"""The command that groups failures."""

from typing import Annotated

import typer

from playhead.cli.common import (
    INTERRUPTED,
    Checks,
    Config,
    FilterTerms,
    Json,
    MaxCalls,
    MaxCost,
    announce_groups,
    current_store,
)
from playhead.cli.output import display_result, progress
from playhead.errors import PlayheadError


def triage(
    terms: FilterTerms = None,
    checks: Checks = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Test the five largest groups with live calls, 500 at most by default.")
    ] = False,
    max_calls: MaxCalls = None,
    max_cost: MaxCost = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Group failed calls by what they share, the largest group first.

    A call has failed if it fails --check. Without one, it has if its thread got a thumb down, if it fails an
    evaluator, or if it ended in an error. Finding the groups calls no model.
    """
    from playhead.cli.views.triage import triage_view
    from playhead.experiments.triage.run import triage

    if not explain and (max_calls is not None or max_cost is not None):
        raise PlayheadError("Finding the groups costs nothing, so it takes no cap. Add --explain to test them.")
    with current_store(config) as store:
        with progress("Reading calls") as report:
            result = triage(terms or (), checks=checks or (), store=store, progress=report)
        if explain:
            from playhead.group_explainer import explain_groups

            with progress("Testing groups") as report:
                result = explain_groups(
                    result,
                    max_calls=max_calls,
                    max_cost=max_cost,
                    store=store,
                    progress=report,
                    announce=announce_groups,
                )
        display_result(result, triage_view(result, store), as_json=as_json)
    if result.stop_code == "stopped":
        raise typer.Exit(INTERRUPTED)
