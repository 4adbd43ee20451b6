"""`playhead replay`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.estimates import announce_replays
from playhead.cli.group import CHECK_FAILED, REFUSED
from playhead.cli.options import (
    Assignments,
    Checks,
    Config,
    Edits,
    Json,
    MaxCost,
    Model,
    PromptFile,
    parameters,
)
from playhead.cli.output import display, progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.text import counted


def replay(
    record_id: Annotated[
        str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, `last`, or a shared fixture's file.")
    ] = "last",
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
    """Send a record's request again, live, and compare the answers; or filler of a shared fixture's shape."""
    if _names_a_file(record_id):
        if prompt_file or edits or assignments or checks or until_fail or key is not None:
            raise PlayheadError(
                "A shared fixture has no prompt or answer to change or check. "
                "With a file, give only -n, --model, --max-cost and --force."
            )
        _replay_file(Path(record_id), config, n=n, model=model, max_cost=max_cost, force=force, as_json=as_json)
        return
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
                    announce=announce_replays,
                    progress=report,
                )
        except KeyboardInterrupt:
            tell(f"Stopped. `playhead ls replay_of:{original.id}` lists the replays that were made.")
            raise
        if as_json:
            write_json(result)
        else:
            from playhead.cli.views.replays import replay_view

            display(*replay_view(result, store))
    if (checks or until_fail) and result.summary.failed:
        raise typer.Exit(CHECK_FAILED)
    if (checks or until_fail) and (unscored := result.summary.replays - result.summary.passed):
        tell(f"{counted(unscored, 'replay')} got no score, so the check has not passed. The hints say why.")
        raise typer.Exit(REFUSED)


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
    from playhead.fixtures.files import load
    from playhead.fixtures.fixture import Fixture
    from playhead.fixtures.sharing.shared import read_shared
    from playhead.fixtures.synthetic.replay import replay_shared
    from playhead.settings.load import load_settings

    if isinstance(load(path), Fixture):
        raise PlayheadError(f"{path} is a promoted fixture. Send it live, and check it, with `playhead test {path}`.")
    shared, settings = read_shared(path), load_settings(config)
    result = replay_shared(shared, settings, n=n, model=model, max_cost=max_cost, force=force, tell=tell)
    if as_json:
        write_json(result)
    else:
        from playhead.cli.views.incident import incident_view

        display(*incident_view(result))
