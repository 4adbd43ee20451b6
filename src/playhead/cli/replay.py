"""`playhead replay`."""

from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.options import (
    Assignments,
    Checks,
    Config,
    Edits,
    Json,
    MaxCost,
    Model,
    PromptFile,
    RecordId,
    parameters,
)
from playhead.cli.output import display, progress, tell, write_json
from playhead.cli.store import current_store
from playhead.text import counted, format_money

if TYPE_CHECKING:
    from playhead.experiments.results import Estimate

CHECK_FAILED = 1


def replay(
    record_id: RecordId = "last",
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
    max_cost: MaxCost = None,
    key: Annotated[
        str | None, typer.Option(metavar="K", help="Pay once: the same key on the same record gives the stored result.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Send it despite side effects, a masked request or a do_not_replay class.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Send a record's request again, live, and compare the answers."""
    params = parameters(assignments)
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
                    announce=_announce,
                    progress=report,
                )
        except KeyboardInterrupt:
            tell(f"Stopped. `playhead ls replay_of:{original.id}` lists the replays that were made.")
            raise
        if as_json:
            write_json(result)
        else:
            from playhead.cli.views.comparison import replay_view

            display(*replay_view(result, store))
    if (checks or until_fail) and result.summary.failed:
        raise typer.Exit(CHECK_FAILED)


def _announce(estimate: "Estimate") -> None:
    caps = [counted(estimate.max_calls, "call")] if estimate.max_calls else []
    if estimate.max_cost_usd is not None:
        caps.append(format_money(estimate.max_cost_usd))
    if caps or estimate.calls > 1:
        cost = "at an unknown price" if estimate.cost_usd is None else f"for about {format_money(estimate.cost_usd)}"
        plan = f"{counted(estimate.replays, 'replay')} in {counted(estimate.calls, 'call')}, {cost}."
        tell(f"Up to {plan} The cap is {' and '.join(caps)}." if caps else plan)
