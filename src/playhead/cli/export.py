"""`playhead export`."""

import sys
from typing import Annotated

import typer

from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import Config, FilterTerms, Json
from playhead.cli.output import progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.text import counted, safe, short_id

To = Annotated[str, typer.Option("--to", metavar="PATH", help="The file to write, or - for standard output.")]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="F", help="jsonl, zip, har, batch or csv. By default, what the suffix says."),
]


def export(
    terms: FilterTerms = None, *, to: To, format: Format = None, as_json: Json = False, config: Config = None
) -> None:
    """Write records to a file, oldest first.

    Use .jsonl for everything that was kept, .zip for one session, .har for HTTP tools, .batch.jsonl for OpenAI's Batch
    API and .csv for a spreadsheet. With no filter it writes every record. A filter leaves out replays, as in `ls`.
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
