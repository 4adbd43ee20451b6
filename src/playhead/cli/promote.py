"""`playhead promote`."""

from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.options import Checks, Config, Json, where_in_local_zone
from playhead.cli.output import progress, tell, write_json
from playhead.cli.store import current_store
from playhead.text import counted, safe


def promote(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Ids, unique prefixes, or `last`.")] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="FILTER", callback=where_in_local_zone, help="The records that match a filter."),
    ] = None,
    session: Annotated[str | None, typer.Option(metavar="S", help="The calls of a session.")] = None,
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder. By default the `path` under [fixtures].")
    ] = None,
    checks: Checks = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="SCORE", help="The lowest score, from 0 to 1, that a live answer may get.")
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", help="The most records to take for --where or --session, newest first.")
    ] = 1000,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write records as fixtures: files to play back offline and to test live.

    A fixture holds the whole request and answer. Read any warning before you commit one.
    """
    from playhead.fixtures.promote import promote as write_fixtures

    with current_store(config) as store, progress("Promoting") as report:
        result = write_fixtures(
            ids or (),
            to,
            where=where,
            session=session,
            limit=limit,
            check=checks or (),
            min_score=min_score,
            store=store,
            progress=report,
        )
    files = list(map(str, result.files))
    if as_json:
        write_json({"files": files, "written": result.written, "warnings": result.warnings})
    else:
        print(safe("\n".join(files)))
    for warning in result.warnings:
        tell(f"Warning: {warning}")
    unchanged = len(files) - result.written
    tell(f"Wrote {counted(result.written, 'fixture')}" + (f", and left {unchanged:,} unchanged." if unchanged else "."))
