"""What a run found, over all its scenarios, in words."""

from collections.abc import Iterator, Sequence

from playhead.experiments.impact.recipes import RequestPlanner
from playhead.experiments.impact.results import ScenarioImpact, Verdict
from playhead.experiments.impact.sampling import MAX_SCENARIOS, NEWEST, StratifiedSample
from playhead.text import counted

_WORST_FIRST: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "unchanged")


def ranked(scenarios: Sequence[ScenarioImpact]) -> tuple[ScenarioImpact, ...]:
    return tuple(sorted(scenarios, key=lambda each: (_WORST_FIRST.index(each.verdict), each.score_delta.mean or 0)))


def conclusion(scenarios: Sequence[ScenarioImpact], left_out: int) -> tuple[Verdict, str]:
    """The verdict of ranked scenarios together, and a sentence that gives it."""
    first = scenarios[0]
    if left_out and first.verdict in ("better", "unchanged"):
        return "inconclusive", f"No scenario that was tried got worse, but {left_out:,} more were left out."
    if first.verdict == "unchanged" and len(scenarios) > 1:
        return "unchanged", f"All {len(scenarios)} scenarios are unchanged."
    reasons = [each.reason for each in scenarios if each.verdict == first.verdict]
    subject = f'"{first.name}" is {first.verdict}'
    if len(reasons) > 1:
        example = f', among them "{first.name}"' if len(set(reasons)) > 1 else ""
        subject = f"{len(reasons)} of {len(scenarios)} scenarios are {first.verdict}{example}"
    return first.verdict, f"{subject}: {first.reason[0].lower()}{first.reason[1:]}"


def explain_failure(scenarios: Sequence[ScenarioImpact]) -> str | None:
    """Why the run fails whatever its verdict, if it does."""
    if lost := [each for each in scenarios if each.lost_every_pass]:
        return f'The run fails, because every new answer in "{lost[0].name}" fails where an old one passed.'
    if not any(each.new_passes for each in scenarios):
        return "The run fails, because no answer under the new recipe is known to pass."
    return None


def sampling_notes(draw: StratifiedSample, recipes: RequestPlanner) -> Iterator[str]:
    if recipes.is_same:
        yield (
            "Today's prompt files and routes are those of these records, so this is an A/A run: it shows how much "
            "varies by chance. Try a change with --model, --prompt-file, --edit or --set."
        )
    if recipes.stood_in:
        yield (
            f"The recorded model of {counted(len(recipes.stood_in), 'record')} is unknown or cannot be reached, so the "
            "new model answered on both sides."
        )
    if draw.left_out:
        yield (
            f"Only the {MAX_SCENARIOS} busiest scenarios were tried, and {draw.left_out:,} more were left out. "
            "Narrow the filter to reach them."
        )
    if any(stratum.matched > NEWEST for stratum in draw.strata):
        yield f"Each sample is drawn from its scenario's newest {NEWEST:,} records."
    for stratum in draw.strata:
        if stratum.is_skewed:
            yield f'Pruning has left no fair sample of "{stratum.name}", so its records may be mostly failures.'
    for group in recipes.groups:
        if group.sampled and group.unconcerned:
            yield (
                f'In "{group.stratum.name}", the change does not concern {group.unconcerned} of the '
                f"{group.unconcerned + group.sampled} records looked at. The figures are for the others."
            )
