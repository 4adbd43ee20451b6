"""`playhead forget`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.options import Config, FilterTerms, Json
from playhead.cli.output import progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import StoreError
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.upkeep.forget import Forgotten


def forget(
    terms: FilterTerms = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be erased, and erase nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Only a terminal is asked.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Erase the matching records for good, with their replays, judge calls and findings.

    Their text leaves the spool, the database and the search index. Promoted or exported copies are beyond it.
    """
    from playhead.upkeep.forget import forget

    with current_store(config) as store:
        if not (dry_run or yes) and sys.stdin.isatty() and sys.stderr.isatty():
            planned = forget(terms or (), dry_run=True, store=store)
            if planned.records or planned.related or planned.pruned or planned.findings:
                typer.confirm(f"Erase {_amounts(planned)}? This cannot be undone.", abort=True, err=True)
        with progress("Scrubbing") as report:
            result = forget(terms or (), dry_run=dry_run, store=store, progress=report)
    if as_json:
        write_json(result)
    else:
        print(f"{'Would forget' if dry_run else 'Forgot'} {_amounts(result)}.")
        if result.still_sharing:
            print(f"The text is also in {counted(result.still_sharing, 'record')} that the filter does not match.")
        print(*result.notes, sep="\n")
    if not (result.records or result.pruned):
        tell("No record matches. To name one record, write id:ID.")
    if result.unfinished:
        raise StoreError(" ".join(result.unfinished))


def _amounts(result: "Forgotten") -> str:
    others = [(result.pruned, "pruned record"), (result.related, "related call"), (result.findings, "finding")]
    return ", ".join([counted(result.records, "record"), *[counted(*each) for each in others if each[0]]])
