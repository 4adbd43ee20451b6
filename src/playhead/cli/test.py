"""`playhead test`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.estimates import Yes, announce_suite
from playhead.cli.group import CHECK_FAILED, REFUSED
from playhead.cli.options import Config, Json, MaxCost, ViaFunction
from playhead.cli.output import display_unwrapped, prints_aside, progress, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.files import write_whole

MaxCalls = Annotated[
    int | None,
    typer.Option("--max-calls", metavar="N", help="The most calls to make, with judges. By default 25 a fixture."),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold", metavar="RATE", help="The pass rate to hold. By default the fixture's or its case's, else 0.7."
    ),
]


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
    from playhead.fixtures.suite.junit import junit_refusal, junit_xml
    from playhead.server.suite import run_suite

    # First, so that a bad path costs nothing, and an earlier run's report never stands for this one.
    _write(junit, junit_refusal("The run did not finish."))
    try:
        with current_store(config) as store, progress("Testing") as report, prints_aside() if via else nullcontext():
            usual = [
                store.settings.resolve(each) for each in (store.settings.fixtures.path, store.settings.fixtures.cases)
            ]
            result = run_suite(
                paths or [folder for folder in usual if folder.exists()] or usual[0],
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
        _write(junit, junit_refusal(str(error)))
        raise
    _write(junit, junit_xml(result))
    if as_json:
        write_json(result)
    else:
        from playhead.cli.views.suite import suite_view

        display_unwrapped(suite_view(result))
    if not result.ok:
        raise typer.Exit(CHECK_FAILED if any(each.saw_failure for each in result.fixtures) else REFUSED)


def _write(file: Path | None, report: bytes) -> None:
    if file is None:
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, report, private=False)
    except OSError as error:
        raise PlayheadError(f"Cannot write {file}: {error.strerror}. Give --junit another file.") from None
