"""The `score` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from playhead.cli.common import Config, FilterTerms, Json, MaxCost, current_store, describe_caps, explain_empty
from playhead.cli.output import progress, tell, write_result
from playhead.errors import PlayheadError
from playhead.text import counted, for_money, safe

if TYPE_CHECKING:
    from playhead.experiments.score.results import ScoreEstimate
    from playhead.filters import Filter
    from playhead.store.store import Store


def score(
    terms: FilterTerms = None,
    check: Annotated[
        list[str] | None,
        typer.Option("--check", metavar="CHECK", help="Score with a check, such as not:contains:sorry; repeatable."),
    ] = None,
    evaluator: Annotated[
        list[str] | None,
        typer.Option("--evaluator", metavar="NAME", help="Score with an evaluator of the settings; repeatable."),
    ] = None,
    max_calls: Annotated[
        int | None,
        typer.Option("--max-calls", metavar="N", help="The most calls for judges to make. With no cap given, 1,000."),
    ] = None,
    max_cost: MaxCost = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Give the estimate and what is known. Call no judge, and save nothing.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Remove the scores of these checks or evaluators instead.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Score stored calls with a check or an evaluator, and see how well it agrees with feedback.

    The scores are kept, for `failed:NAME` and `triage`. None is paid for twice, so a second run goes on where the first
    ended.

    With neither --check nor --evaluator, it gives records the scores that they await from judges and Python evaluators,
    as `playhead serve` does. Each judge then keeps to its max_calls_per_day.
    """
    from playhead.filters import parse_filter

    chosen, checks, names = parse_filter(terms or ()), check or [], evaluator or []
    has_caps = max_calls is not None or max_cost is not None
    if not (checks or names) and (has_caps or dry_run or remove):
        raise PlayheadError("Say which scores you mean, with --check CHECK or --evaluator NAME.")
    if remove and (has_caps or dry_run):
        raise PlayheadError("--remove goes with neither a cap nor --dry-run. Leave those out.")
    with current_store(config) as store:
        if remove:
            _remove(store, chosen, [*checks, *names], as_json=as_json)
            return
        if not (checks or names):
            _finish_pending(store, chosen, as_json=as_json)
            return
        from playhead.cli.views.scores import describe_scores
        from playhead.experiments.score import run

        with progress("Scoring") as report:
            result = run.score(
                chosen,
                check=checks,
                evaluator=names,
                max_calls=max_calls,
                max_cost=max_cost,
                dry_run=dry_run,
                store=store,
                on_estimate=_announce,
                progress=report,
            )
        if not result.records:
            tell(explain_empty(store, terms))
        if result.records or as_json:
            write_result(result, safe(describe_scores(result, terms or [], dry_run=dry_run)), as_json=as_json)


def _announce(estimate: "ScoreEstimate") -> None:
    if estimate.scores:
        warning = " It leaves room for only some, which are chosen at random." if estimate.cut_short else ""
        tell(
            f"Estimate: {counted(estimate.scores, 'score')} from judges, in {counted(estimate.calls, 'call')}, "
            f"{for_money(estimate.cost_usd, 'about')}. {describe_caps(estimate.max_calls, estimate.max_cost_usd)}"
            + warning
        )


def _remove(store: "Store", chosen: "Filter", names: list[str], *, as_json: bool) -> None:
    from playhead.experiments.score.run import remove_scores

    with progress("Removing scores") as report:
        removed = remove_scores(store, chosen, names, report)
    text = f"Removed {counted(removed, 'score')}." if removed else "No call that matches was given such a score later."
    write_result({"removed": removed}, text, as_json=as_json)


def _finish_pending(store: "Store", chosen: "Filter", *, as_json: bool) -> None:
    from playhead.scoring.background import finish_scores
    from playhead.scoring.worker import daily_caps

    def announce(pending: dict[str, int]) -> None:
        caps = daily_caps(store.settings)
        for name, count in pending.items():
            cap = f", which makes at most {counted(caps[name], 'call')} a day" if name in caps else ""
            tell(f"{counted(count, 'score')} to come from {name}{cap}.")

    with progress("Scoring") as report:
        result = finish_scores(store.settings, chosen, on_start=announce, progress=report)
    text = f"Finished {counted(result.done, 'score')}, with {counted(result.judge_calls, 'judge call')}."
    write_result(result, text if result.done else "No score is pending.", as_json=as_json)
