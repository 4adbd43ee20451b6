"""The import and export commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.common import CHECK_FAILED, REFUSED, Config, FilterTerms, Json, current_store
from playhead.cli.output import progress, tell, write_json, write_result
from playhead.errors import PlayheadError
from playhead.text import counted, one_line, safe, short_id

if TYPE_CHECKING:
    from playhead.formats.entries import Skipped
    from playhead.formats.importer import Imported

_FAULTS_SHOWN = 20
_PLACES_SHOWN = 3
_FORMATS = (
    "Playhead reads its own exports and fixtures, vcrpy cassettes, HAR, OTLP JSON, Langfuse traces, GhostPilot"
    " recordings and Maester records."
)


To = Annotated[str, typer.Option("--to", metavar="PATH", help="The file to write, or - for standard output.")]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="F", help="jsonl, zip, har, batch or csv. By default, what the suffix says."),
]


def import_(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders or archives. - is standard input.")
    ],
    prompts: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The system prompts that a GhostPilot recording lacks.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Bring in recordings from Playhead or another tool.

    It reads Playhead's exports and fixtures, vcrpy cassettes, HAR, OTLP JSON, Langfuse traces, GhostPilot recordings
    and Maester records, and knows each by its content. Importing twice adds nothing. Pruned records come back.
    """
    from playhead.formats.importing import UNKNOWN_FORMAT, import_records
    from playhead.maintenance.forget import finish_forgetting
    from playhead.server.process import collect_garbage_rarely

    collect_garbage_rarely(every=100_000)
    with current_store(config) as store, progress("Importing") as report:
        result = import_records(*paths, prompts=prompts, store=store, progress=report)
        finish_forgetting(store)
    write_result(result, _summarize(result), as_json=as_json)
    for line in _describe_skips(result):
        tell(line)
    if result.restored:
        tell("If a [[retention]] rule still matches the restored calls, the next prune removes them again.")
    if result.not_restored:
        tell(
            f"Error: {counted(result.not_restored, 'pruned call')} could not be restored, because the copy is not what"
            " this store held. Import an unedited export, under capture rules that keep as much as they did then."
        )
        raise typer.Exit(CHECK_FAILED)
    calls = result.imported or result.already_there or result.restored or result.forgotten or result.withheld
    if not (calls or result.spans):
        is_unknown = all(skip.reason == UNKNOWN_FORMAT or not skip.fault for skip in result.skips)
        tell(
            f"Error: no model call was found. {_FORMATS if is_unknown else 'Mend what is named above, and try again.'}"
        )
        raise typer.Exit(REFUSED)
    if result.faults:
        tell("Error: some entries could not be read. Mend them and import again; the rest will not be added twice.")
        raise typer.Exit(CHECK_FAILED)


def _summarize(result: "Imported") -> str:
    formats = ", ".join(f"{count:,} {one_line(name)}" for name, count in result.formats.items())
    lines = [f"Imported {counted(result.imported, 'call')}" + (f" ({formats})." if formats else ".")]
    if result.rebuilt:
        lines.append(f"Rebuilt, not captured: {result.rebuilt:,}. `playhead show` lists what each lacks.")
    counts = {
        "Findings": result.findings,
        "Votes": result.feedback,
        "Spans of tools and retrievers": result.spans,
        "Restored after pruning": result.restored,
        "Forgotten, so they cannot come back": result.forgotten,
        "Already in the store": result.already_there,
        "Kept out by a capture rule": result.withheld,
    }
    lines += [f"{label}: {count:,}." for label, count in counts.items() if count]
    if result.skipped:
        unread = f", of which {result.faults:,} could not be read" if 0 < result.faults < result.skipped else ""
        lines.append(f"Skipped: {result.skipped:,}{unread}.")
    return "\n".join(lines)


def _describe_skips(result: "Imported") -> list[str]:
    """List each unreadable entry on a line of its own, then group the entries that held no call by their reason."""
    faults = [skip for skip in result.skips if skip.fault]
    lines = [f"Skipped {_locate(skip)}: {skip.reason}." for skip in faults[:_FAULTS_SHOWN]]
    if result.faults > _FAULTS_SHOWN:
        lines.append(f"And {result.faults - _FAULTS_SHOWN:,} more. --json lists them.")
    places: dict[str, list[str]] = {}
    for skip in result.skips[len(faults) :]:
        places.setdefault(skip.reason, []).append(_locate(skip))
    is_whole = len(result.skips) - len(faults) == result.skipped - result.faults
    for reason, where in list(places.items())[:_FAULTS_SHOWN]:
        rest = len(where) - _PLACES_SHOWN
        more = f" and {'' if is_whole else 'at least '}{rest:,} more" if rest > 0 else ""
        lines.append(f"Skipped {', '.join(where[:_PLACES_SHOWN])}{more}: {reason}.")
    return list(map(one_line, lines))


def _locate(skip: "Skipped") -> str:
    return skip.file if skip.line is None else f"{skip.file}:{skip.line}"


def export(
    terms: FilterTerms = None, *, to: To, format: Format = None, as_json: Json = False, config: Config = None
) -> None:
    """Write records to a file, oldest first.

    Use .jsonl for everything that was kept, .zip for one session or thread, .har for HTTP tools, .batch.jsonl for
    OpenAI's Batch API and .csv for a spreadsheet. With no filter it writes every record. A filter leaves out replays,
    as in `ls`.
    """
    from playhead.formats import exporting
    from playhead.formats.writers.writer import DAMAGED
    from playhead.server.process import collect_garbage_rarely

    if to == "-" and as_json:
        raise PlayheadError("--json and --to - both need standard output. Give a file with --to, or drop --json.")
    if to == "-" and sys.stdout.isatty() and (format or "").lower() == "zip":
        raise PlayheadError("A zip cannot be shown in a terminal. Give a file with --to.")
    collect_garbage_rarely()
    with current_store(config) as store, progress("Exporting") as report:
        done = exporting.export(terms or (), to=to, format=format, store=store, progress=report)
    if as_json:
        write_json(done)
    elif to == "-":
        tell(f"Exported {counted(done.records, 'record')}.")
    else:
        print(safe(f"Exported {counted(done.records, 'record')} to {', '.join(done.files)}."))
    for each in done.left_out:
        tell(f"Left out {counted(each.records, 'record')}, such as {short_id(each.example)}: {each.reason}.")
    if done.hidden:
        tell(f"Left out {counted(done.hidden, 'record')} of replays and Playhead's own calls. Add 'id:*' for those.")
    if done.removed:
        tell(f"Removed what was left of the earlier export: {', '.join(done.removed)}.")
    if any(each.reason == DAMAGED for each in done.left_out):
        tell("Run `playhead verify` to list the damaged records.")
        raise typer.Exit(CHECK_FAILED)
