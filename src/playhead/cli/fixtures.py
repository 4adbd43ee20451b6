"""Commands that write and test fixtures: promote, test and share."""

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from playhead.cli.common import (
    CHECK_FAILED,
    REFUSED,
    Checks,
    Config,
    Json,
    MaxCalls,
    MaxCost,
    ViaFunction,
    Yes,
    add_zone_to_where,
    announce_suite,
    current_store,
)
from playhead.cli.output import display_result, divert_stdout, progress, tell, write_json, write_result
from playhead.errors import PlayheadError
from playhead.files import save_file
from playhead.text import counted, one_line, safe

Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold", metavar="RATE", help="The pass rate to hold. By default the fixture's or its case's, else 0.7."
    ),
]


def promote(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="Ids, unique prefixes or `last`. thread:ID, session:S or trace:T makes one test of a run.",
        ),
    ] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="FILTER", callback=add_zone_to_where, help="The records that match a filter."),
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
    write_result(asdict(result) | {"files": files}, safe("\n".join(files)), as_json=as_json)
    for warning in result.warnings:
        tell(f"Warning: {warning}")
    unchanged = len(files) - result.written
    tell(f"Wrote {counted(result.written, 'fixture')}" + (f", and left {unchanged:,} unchanged." if unchanged else "."))
    if result.runs:
        tell(f"They make {counted(result.runs, 'test')} of a whole run. The final answer's file holds the checks.")


def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DIR|FILE...", help="Fixtures, or folders of them. By default [fixtures] path and cases."
        ),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="F", help="Write JUnit XML to this file.")] = None,
    via: ViaFunction = None,
    yes: Yes = False,
    max_cost: MaxCost = None,
    max_calls: MaxCalls = None,
    threshold: Threshold = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a flaky fixture too.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Test fixtures with side effects, a masked request or a recorded failure.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Send fixtures through today's prompts, routes and evaluators, live, and report what regressed."""
    from playhead.cli.views.suite import suite_view
    from playhead.fixtures.suite.junit import junit_refusal, junit_xml
    from playhead.server.suite import run_suite

    # This is written first, so that a bad path costs nothing and an earlier run's report is never left behind.
    _save_report(junit, junit_refusal("The run did not finish."))
    try:
        with current_store(config) as store, progress("Testing") as report, divert_stdout() if via else nullcontext():
            result = run_suite(
                paths or None,
                via=via,
                max_cost=max_cost,
                max_calls=max_calls,
                threshold=threshold,
                strict=strict,
                force=force,
                store=store,
                announce=partial(announce_suite, yes=yes),
                progress=report,
            )
    except PlayheadError as error:
        _save_report(junit, junit_refusal(str(error)))
        raise
    _save_report(junit, junit_xml(result))
    display_result(result, suite_view(result), as_json=as_json, wrap=False)
    if not result.ok:
        raise typer.Exit(CHECK_FAILED if any(each.saw_failure for each in result.fixtures) else REFUSED)


def _save_report(file: Path | None, report: bytes) -> None:
    if file:
        save_file(file, report, private=False)


def share(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID", help="An id, a unique prefix of one, or `last`. With --check, files or folders."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check shared fixtures for forbidden and missing keys; exit 1 on a fault.")
    ] = False,
    aliases: Annotated[
        bool, typer.Option("--aliases", help="Show the private names behind one record's aliases, or behind all.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write an incident fixture that is safe to share: a call's shape and failure, with none of its text.

    Keep it with `playhead share ID > incident.json`. Names that are not public become aliases.
    """
    targets = targets or []
    if check and aliases:
        raise PlayheadError("--check and --aliases do not go together. Give one of them.")
    if check:
        _check_shared(targets, as_json)
    elif len(targets) > 1 or not (targets or aliases):
        raise PlayheadError("Name one record, as in `playhead share last`. To check files, add --check.")
    elif aliases:
        _show_aliases(targets[0] if targets else None, as_json, config)
    else:
        from playhead.fixtures.sharing.share import share as shared_fixture
        from playhead.wire.provenance import caveat

        with current_store(config) as store:
            shared = shared_fixture(targets[0], store=store)
        print(json.dumps(shared.to_dict(), indent=None if as_json else 2))
        if said := caveat(shared.source):
            tell(said)


def _check_shared(paths: list[str], as_json: bool) -> None:
    from playhead.fixtures.sharing.format import check_shared, files_at

    if not paths:
        raise PlayheadError("--check needs files or folders, as in `playhead share --check incident.json`.")
    files = list(dict.fromkeys(file for path in paths for file in files_at(Path(path))))
    faults = [fault for file in files for fault in check_shared(file)]
    if as_json:
        write_json({"ok": not faults, "files": len(files), "faults": faults})
    else:
        for fault in faults:
            print(safe(fault))
        tell(f"Checked {counted(len(files), 'file')}: {counted(len(faults), 'fault')}.")
    if faults:
        raise typer.Exit(CHECK_FAILED)


def _show_aliases(record_id: str | None, as_json: bool, config: Path | None) -> None:
    from playhead.fixtures.sharing.anonymize import read_aliases
    from playhead.fixtures.sharing.share import share_with_aliases

    with current_store(config) as store:
        names = (
            read_aliases(store.settings.store_path)
            if record_id is None
            else share_with_aliases(record_id, store).aliases
        )
    if as_json:
        write_json(names)
    elif names:
        width = max(map(len, names))
        for alias, name in names.items():
            print(f"{alias:{width}}  {one_line(name)}")
    else:
        tell("No name has needed an alias.")
