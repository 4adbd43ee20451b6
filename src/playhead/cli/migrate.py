"""`playhead migrate`."""

from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import Config, Json
from playhead.cli.output import progress, tell, write_json
from playhead.text import counted


def migrate(
    folder: Annotated[
        Path | None, typer.Option("--from", metavar="STORE_FOLDER", help="By default, the folder that [store] names.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Copy an embedded store into the database and object storage that [store] names.

    Stop what records into it first. It is left as it is, and a copy that was cut short carries on when run again.
    """
    from playhead.ingest.store import open_store
    from playhead.upkeep.moving import move

    with open_store(config) as store, progress("Copying") as report:
        moved = move(store, folder, progress=report)
    if as_json:
        write_json({"records": moved.records, "same_chain": moved.same_chain, "damaged": moved.damaged})
    else:
        print(f"Copied {counted(moved.records, 'record')}." if moved.records else "There was nothing left to copy.")
    if not moved.same_chain:
        tell(
            "Some records have new places in the hash chain, because the two stores did not end at the same record."
            " To keep the source's head, tombstones and pruned records' totals, migrate into an empty database."
        )
    if not moved.damaged:
        tell("The old index.sqlite stays, beyond the reach of `forget`. Delete it once `playhead verify` passes.")
    for reason in moved.damaged:
        tell(f"Not copied: {reason}")
    if moved.damaged:
        raise typer.Exit(CHECK_FAILED)
