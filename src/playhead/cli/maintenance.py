"""Commands that maintain a store: prune, forget, reindex, migrate, verify and audit."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from playhead.cli.common import CHECK_FAILED, Config, FilterTerms, Json, MaxCost, announce_replays, current_store
from playhead.cli.output import display, progress, tell, write_json, write_result
from playhead.errors import PlayheadError, StoreError
from playhead.files import save_file
from playhead.text import counted, format_size, one_line

if TYPE_CHECKING:
    from playhead.maintenance.forget import Forgotten
    from playhead.maintenance.prune import Pruning
    from playhead.maintenance.verify import Verification

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be removed, and remove nothing.")]

_MOST_IDS = 10
_STANDARD_OUTPUT = Path("-")


def prune(dry_run: DryRun = False, as_json: Json = False, config: Config = None) -> None:
    """Remove the records that the retention rules no longer keep, and give the disk back.

    The first [[retention]] rule that matches a record decides. A record that none matches is kept.
    """
    from playhead.maintenance import prune as pruning
    from playhead.store.store import open_store

    # Pruning indexes the new calls itself, and goes on without them if the disk is full.
    with open_store(config) as store, progress("Pruning") as report:
        done = pruning.prune(dry_run=dry_run, store=store, progress=report)
    if as_json:
        write_json(done)
    elif done.rules:
        _print_pruning(done)
    if not done.rules:
        tell('There are no retention rules, so every record is kept. Add [[retention]] with after = "30d" to prune.')


def _print_pruning(done: "Pruning") -> None:
    from playhead.cli.views.tables import FigureTable

    table = FigureTable(["RULE", "MATCHED", "TO REMOVE" if done.dry_run else "REMOVED", "KEPT"])
    for rule in done.rules:
        kept = f"{100 * (rule.sample or 0):g}% after {rule.after}" if rule.after else "for ever"
        title = f"{rule.where.strip() or 'all records'}, keep {kept}"
        table.add([title, f"{rule.matched:,}", f"{rule.removed:,}", f"{rule.kept:,}"])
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
    from playhead.maintenance.forget import forget

    with current_store(config) as store:
        if not (dry_run or yes) and sys.stdin.isatty() and sys.stderr.isatty():
            planned = forget(terms or (), dry_run=True, store=store)
            if any(
                (planned.records, planned.related, planned.pruned, planned.findings, planned.spans, planned.feedback)
            ):
                typer.confirm(f"Erase {_describe_erased(planned)}? This cannot be undone.", abort=True, err=True)
        with progress("Scrubbing") as report:
            result = forget(terms or (), dry_run=dry_run, store=store, progress=report)
    if as_json:
        write_json(result)
    else:
        print(f"{'Would forget' if dry_run else 'Forgot'} {_describe_erased(result)}.")
        if result.still_sharing:
            print(f"The text is also in {counted(result.still_sharing, 'record')} that the filter does not match.")
        print(*result.notes, sep="\n")
    if not (result.records or result.pruned or result.spans or result.feedback):
        tell("No record matches. To name one record, write id:ID.")
    if result.unfinished:
        raise StoreError(" ".join(result.unfinished))


def _describe_erased(result: "Forgotten") -> str:
    others = [(result.pruned, "pruned record"), (result.related, "related call"), (result.findings, "finding")]
    others += [(result.spans, "span"), (result.feedback, "vote")]
    return ", ".join([counted(result.records, "record"), *[counted(*each) for each in others if each[0]]])


def reindex(as_json: Json = False, config: Config = None) -> None:
    """Read every record again from its stored bytes.

    Run it after an upgrade, so that old records gain what the new version can read. Tags are kept.
    """
    from playhead.server.process import collect_garbage_rarely

    collect_garbage_rarely(every=100_000)
    with current_store(config) as store, progress("Reindexing") as report:
        records = store.reindex(progress=report)
    write_result({"records": records}, f"Reindexed {counted(records, 'record')}.", as_json=as_json)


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
    from playhead.maintenance.migrate import migrate
    from playhead.store.store import open_store

    with open_store(config) as store, progress("Copying") as report:
        moved = migrate(store, folder, progress=report)
    text = f"Copied {counted(moved.records, 'record')}." if moved.records else "There was nothing left to copy."
    summary = {"records": moved.records, "same_chain": moved.same_chain, "damaged": moved.damaged}
    write_result(summary, text, as_json=as_json)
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
    from playhead.maintenance.verify import read_current_head
    from playhead.maintenance.verify import verify as run_verify
    from playhead.server.process import collect_garbage_rarely
    from playhead.spool.manifests import lost_folder
    from playhead.store.folder import spool_folder

    if value is not None and against is not None:
        raise PlayheadError("Two heads were given. Check one at a time.")
    kept = against if value is None else value
    with current_store(config) as store:
        if head and kept is None:
            present = str(read_current_head(store))
            write_result({"head": present}, present, as_json=as_json)
            return
        collect_garbage_rarely(every=100_000)
        with progress("Verifying") as report:
            result = run_verify(against=kept, store=store, progress=report)
    if as_json:
        write_json(result)
    else:
        _print_verification(result, lost_folder(spool_folder(store.settings)))
    if not result.ok:
        raise typer.Exit(CHECK_FAILED)


def _print_verification(result: "Verification", lost_notes: Path) -> None:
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
    from playhead.maintenance.audit import audit as run_audit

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
        path = to or Path(f"audit-{quote(result.id, safe='')}.html")
        save_file(path, result.to_html().encode())
        tell(f"Wrote {path}.")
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
