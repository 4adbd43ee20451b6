"""`playhead audit`."""

import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from playhead.cli.estimates import announce_replays
from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import Config, Json, MaxCost
from playhead.cli.output import progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.files import write_whole
from playhead.text import counted

_STANDARD_OUTPUT = Path("-")


def audit(
    record_id: Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix of one, or `last`.")] = "last",
    to: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default audit-ID.html. `-` is standard output.")
    ] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Send it again, live, to see if it reproduces.")] = False,
    n: Annotated[int | None, typer.Option("-n", metavar="N", min=1, help="How many replays: one by default.")] = None,
    max_cost: MaxCost = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write one self-contained report on a record. Exits with 1 if the record does not verify."""
    from playhead.upkeep.audit import audit as run_audit

    if not replay and (n or max_cost):
        raise PlayheadError("-n and --max-cost are for replays, which are live calls. Add --replay to make them.")
    if as_json and to == _STANDARD_OUTPUT:
        raise PlayheadError("--json and `--to -` would both write to standard output. Give --to a file.")
    replays = n or int(replay)
    if replays:
        tell(f"The cap is {counted(replays, 'live replay')}.")
    with current_store(config) as store, progress("Replaying") as report:
        result = run_audit(
            record_id, replays=replays, max_cost=max_cost, store=store, announce=announce_replays, progress=report
        )
    if to == _STANDARD_OUTPUT:
        sys.stdout.buffer.write(result.to_html().encode())
    elif to or not as_json:
        _write(to or Path(f"audit-{quote(result.id, safe='')}.html"), result.to_html())
    if as_json:
        write_json(result)
    if result.caveat:
        tell(result.caveat)
    if result.erased:
        tell(f"The record was erased ({result.erased.reason}), so only its place in the chain is left.")
    if result.not_replayed:
        tell(f"It was not replayed. {result.not_replayed}")
    if not result.chain.verified:
        tell("The record does not verify. Run `playhead verify` to check the whole store.")
        raise typer.Exit(CHECK_FAILED)


def _write(path: Path, page: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page.encode())
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}. Give --to another file.") from None
    tell(f"Wrote {path}.")
