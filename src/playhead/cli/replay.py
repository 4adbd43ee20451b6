"""`playhead replay`."""

import json
from typing import Annotated, Any

import typer

from playhead.cli.options import Config, Json, RecordId
from playhead.cli.output import display, progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError


def replay(
    record_id: RecordId = "last",
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many times to send it, at most 1000.")] = 1,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="PROVIDER/MODEL, or another model at the same provider.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change a parameter; repeatable. VALUE is JSON, else text; null removes. A dotted KEY nests.",
        ),
    ] = None,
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
    params = dict(_parameter(assignment) for assignment in assignments or ())
    from playhead.experiments.replay import replay as run_replay

    with current_store(config) as store:
        original = store.get(record_id)
        try:
            with progress("Replaying") as report:
                result = run_replay(
                    original, n=n, model=model, set=params, key=key, force=force, store=store, progress=report
                )
        except KeyboardInterrupt:
            tell(f"Stopped. `playhead ls replay_of:{original.id}` lists the replays that were made.")
            raise
        if as_json:
            write_json(result)
        else:
            from playhead.cli.views.comparison import replay_view

            display(*replay_view(result, store))


def _parameter(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise PlayheadError(f"--set {assignment} gives no value. Write KEY=VALUE, such as --set temperature=0.")
    try:
        return name.strip(), json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return name.strip(), value
