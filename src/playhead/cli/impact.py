"""`playhead impact`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from playhead.cli.estimates import announce_impact
from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import (
    Assignments,
    Checks,
    Config,
    EditingCommand,
    Edits,
    FilterTerms,
    Json,
    MaxCost,
    Model,
    PromptFile,
    parameters,
)
from playhead.cli.output import display, progress, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.files import write_whole

if TYPE_CHECKING:
    from playhead.experiments.impact.results import Impact
    from playhead.ingest.store import Store

_REPORT_MARK = re.compile(rb"<title>Playhead impact: \w+</title>|\n<sub>Playhead: [^\n]*</sub>\s*\Z")
_STANDARD_OUTPUT = "-"
_BARE_VALUES = {"--judge": "", "--markdown": _STANDARD_OUTPUT}


class ImpactCommand(EditingCommand):
    """Lets `--judge` and `--markdown` stand with no value, which Typer has no annotation for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = []
        for word, following in zip(args, [*args[1:], "--"], strict=False):
            is_bare = word in _BARE_VALUES and following.startswith("--")
            filled.append(f"{word}={_BARE_VALUES[word]}" if is_bare else word)
        return super().parse_args(ctx, filled)


def impact(
    terms: FilterTerms = None,
    model: Model = None,
    prompt_file: PromptFile = None,
    edits: Edits = None,
    assignments: Assignments = None,
    checks: Checks = None,
    judge: Annotated[
        str | None, typer.Option(metavar="[RUBRIC]", help="Have a model compare each two answers, in both orders.")
    ] = None,
    judge_model: Annotated[
        str | None,
        typer.Option(metavar="M", help="A route or PROVIDER/MODEL. By default a configured judge's, else the old one."),
    ] = None,
    sample: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many records of each scenario. By default 40, or a whole session."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another number draws another sample.")] = 0,
    margin: Annotated[
        float, typer.Option(metavar="SCORE", help="The largest change in score that counts as unchanged.")
    ] = 0.15,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for an inconclusive scenario too.")] = False,
    max_calls: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most calls. By default 2,000, or twice what the first round takes."),
    ] = None,
    max_cost: MaxCost = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start over, and do not resume an interrupted run.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replay despite side effects, a masked request or a do_not_replay class.")
    ] = False,
    markdown: Annotated[
        str | None,
        typer.Option(metavar="[FILE]", help="Write Markdown for a pull request, by default in the table's place."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one self-contained page, with plots.")
    ] = None,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Replay real traffic under the old and a new recipe, and say what the change would do to each scenario."""
    params = parameters(assignments)
    if as_json and markdown == _STANDARD_OUTPUT:
        raise PlayheadError("--json and --markdown cannot share standard output. Give --markdown a file.")
    for path in (html, None if markdown in (None, _STANDARD_OUTPUT) else markdown):
        if path is not None:
            _require_writable(Path(path))
    from playhead.experiments.impact.run import impact as run_impact

    latest: dict[str, Impact] = {}
    with current_store(config) as store:
        try:
            with progress("Replaying") as report:
                result = run_impact(
                    terms or (),
                    model=model,
                    prompt_file=prompt_file,
                    edit=edits or (),
                    set=params,
                    check=checks or (),
                    judge=judge or judge is not None,
                    judge_model=judge_model,
                    sample=sample,
                    seed=seed,
                    margin=margin,
                    strict=strict,
                    max_calls=max_calls,
                    max_cost=max_cost,
                    fresh=fresh,
                    force=force,
                    store=store,
                    announce=announce_impact,
                    progress=report,
                    on_update=lambda so_far: latest.update({so_far.status: so_far}),
                )
        except KeyboardInterrupt:
            if "interrupted" in latest:
                present(latest["interrupted"], store, markdown=markdown, html=html, as_json=as_json)
            tell("Stopped. The same command goes on from here, without paying twice.")
            raise
        present(result, store, markdown=markdown, html=html, as_json=as_json)
    if not result.passed:
        raise typer.Exit(CHECK_FAILED)


def present(result: "Impact", store: "Store", *, markdown: str | None, html: Path | None, as_json: bool) -> None:
    from playhead.cli.views.impact import impact_view
    from playhead.experiments.reports import impact_html, impact_markdown

    if as_json:
        write_json(result)
    elif markdown == _STANDARD_OUTPUT:
        sys.stdout.write(impact_markdown(result, store))
    else:
        display(*impact_view(result, store))
    if markdown not in (None, _STANDARD_OUTPUT):
        _write(Path(markdown), impact_markdown(result, store))
    if html:
        _write(html, impact_html(result, store))


def _require_writable(path: Path) -> None:
    """Found out before the calls are paid for. An earlier report goes, so that it never stands for a failed run."""
    is_new = not os.path.lexists(path)
    with _writing(path):
        path.open("ab").close()
        if is_new:
            path.unlink()
        elif path.is_file() and _REPORT_MARK.search(path.read_bytes()):
            path.resolve().unlink()


def _write(path: Path, text: str) -> None:
    with _writing(path):
        write_whole(path, text.encode(), private=False)
    tell(f"Wrote {path}.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PlayheadError(f"Cannot write {path}: {error.strerror}. Name a file that you can write.") from None
