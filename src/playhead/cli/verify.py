"""`playhead verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import Config, Json
from playhead.cli.output import progress, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.text import counted, one_line

if TYPE_CHECKING:
    from playhead.upkeep.verify import Verification

_MOST_IDS = 10


def verify(
    value: Annotated[str | None, typer.Argument(metavar="[HEAD]", help="The same as --against.")] = None,
    head: Annotated[bool, typer.Option("--head", help="Only print the chain's head, to keep elsewhere.")] = False,
    against: Annotated[
        str | None, typer.Option(metavar="HEAD", help="Check too that the chain still holds this earlier head.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Check that no record was changed, removed, inserted or lost. Exits with 1 if one was."""
    from playhead.ingest.folder import spool_folder
    from playhead.spool.manifests import lost_folder
    from playhead.upkeep.verify import current_head
    from playhead.upkeep.verify import verify as run_verify

    if value is not None and against is not None:
        raise PlayheadError("Two heads were given. Check one at a time.")
    kept = against if value is None else value
    with current_store(config) as store:
        if head and kept is None:
            present = str(current_head(store))
            if as_json:
                write_json({"head": present})
            else:
                print(present)
            return
        with progress("Verifying") as report:
            result = run_verify(against=kept, store=store, progress=report)
    if as_json:
        write_json(result)
    else:
        _present(result, lost_folder(spool_folder(store.settings)))
    if not result.ok:
        raise typer.Exit(CHECK_FAILED)


def _present(result: "Verification", lost_notes: Path) -> None:
    checked = counted(result.records, "record")
    if result.tombstones:
        reasons = ", ".join(f"{count:,} {one_line(reason)}" for reason, count in result.tombstones.items())
        checked += f" and {counted(sum(result.tombstones.values()), 'tombstone')} ({reasons})"
    for fault in result.faults:
        print(one_line(str(fault)))
    if lost := result.lost:
        ids = ", ".join(map(one_line, lost[:_MOST_IDS])) + (", and more that --json lists" if lost[_MOST_IDS:] else "")
        print(f"Lost: {counted(len(lost), 'call')} went into the spool and never reached the store ({ids}).")
        print(f"The log said why. To accept the loss, delete {lost_notes}.")
    if not result.faults:
        print(f"Verified {checked}. The chain is intact{', and holds the head given' if result.against else ''}.")
        print(f"Head: {result.head}")
    else:
        more = f", and {result.more_faults:,} more that are not listed" if result.more_faults else ""
        print(f"Found {counted(len(result.faults), 'fault')} in {checked}{more}.")
