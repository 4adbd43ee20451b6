"""`playhead prune`."""

from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.options import Config, Json
from playhead.cli.output import display, progress, tell, write_json
from playhead.text import counted, format_size

if TYPE_CHECKING:
    from playhead.upkeep.prune import PrunedRule, Pruning

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")]


def prune(dry_run: DryRun = False, as_json: Json = False, config: Config = None) -> None:
    """Remove the records that the retention rules no longer keep, and give the disk back.

    The first [[retention]] rule that matches a record decides. A record that none matches is kept.
    """
    from playhead.ingest.store import open_store
    from playhead.upkeep import prune as pruning

    # Pruning indexes the new calls itself, and goes on without them if the disk is full.
    with open_store(config) as store, progress("Pruning") as report:
        done = pruning.prune(dry_run=dry_run, store=store, progress=report)
    if as_json:
        write_json(done)
    elif done.rules:
        _report(done)
    if not done.rules:
        tell('There are no retention rules, so every record is kept. Add [[retention]] with after = "30d" to prune.')


def _report(done: "Pruning") -> None:
    from playhead.cli.views.figures import FigureTable

    table = FigureTable(["RULE", "MATCHED", "TO REMOVE" if done.dry_run else "REMOVED", "KEPT"])
    for rule in done.rules:
        table.add([_title(rule), f"{rule.matched:,}", f"{rule.removed:,}", f"{rule.kept:,}"])
    if done.unmatched:
        table.add(["(no rule)", f"{done.unmatched:,}", "0", f"{done.unmatched:,}"])
    display(table)
    removed = counted(done.removed, "record")
    if done.dry_run:
        print(f"Would remove {removed} and keep {done.kept:,}. Nothing was changed.")
        return
    print(f"Removed {removed} and kept {done.kept:,}.")
    if done.bytes_before is not None and done.bytes_after is not None:
        print(f"The database took {format_size(done.bytes_before)}, and now takes {format_size(done.bytes_after)}.")


def _title(rule: "PrunedRule") -> str:
    kept = f"{100 * (rule.sample or 0):g}% after {rule.after}" if rule.after else "for ever"
    return f"{rule.where.strip() or 'all records'}, keep {kept}"
