"""An explanation in words: its one sentence, and its notes."""

from collections.abc import Iterator, Sequence

from playhead.experiments.explain.arms import sides
from playhead.experiments.explain.notebook import ExplainState
from playhead.experiments.explain.rates import GradedAnswer, fell, rate_of, tally
from playhead.experiments.explain.recipes import RecipeChange
from playhead.experiments.explain.recipes.parts import lines_named
from playhead.experiments.explain.verdict import Judgement, keeps_failing
from playhead.text import short_id

_MOST_NAMED = 3
_MOST_LINES = 8
_NOUNS = {"prompt": "prompt edit", "tools": "tool change", "params": "parameter change", "route": "route change"}
_LEADS = {"params": "the setting ", "route": "the route "}


def summary_of(notebook: ExplainState, judgement: Judgement) -> str:
    clauses = []
    if (regrading := notebook.regrading) and regrading.matters:
        before, after = _count(regrading.before), _count(regrading.after)
        clauses.append(f"{regrading.cause.detail}: {before} stored answers passed before, and {after} do now")
    if judgement.guilty:
        clauses.append(_blame(notebook, judgement))
    if judgement.drifted:
        clauses.append(_drift(notebook))
    if not clauses:
        clauses.append(
            _doubt(notebook, judgement) if judgement.verdict == "inconclusive" else _calm(notebook, judgement)
        )
    elif judgement.verdict == "noise":
        clauses.append("the answers themselves are no worse")
    if judgement.cleared:
        clauses.append(_harmless(notebook, judgement))
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:].removesuffix('.')}."


def notes_of(notebook: ExplainState, judgement: Judgement) -> Iterator[str]:
    yield from notebook.contrast.notes
    baseline, since = notebook.history
    if notebook.obstacle:
        yield notebook.obstacle
    if notebook.by_likeness:
        yield "No evaluator measures quality here, so this tells whether the answers differ, not which are better."
    if notebook.trials and not notebook.replayed and (notebook.by_likeness or not tally(baseline).passed):
        yield "No similar call with a good stored answer was replayed, so a silent model update is not ruled out."
    if judgement.verdict in ("noise", "input") and fell(baseline, notebook.later):
        yield (
            f"The change does not affect this request, but it may harm others: {_count(baseline)} stored answers "
            f"passed before it, and {_count(notebook.later)} after. Explain one of those that failed."
        )
    if since and not judgement.drifted:
        yield (
            f"Stored answers under the old recipe got worse at record {short_id(since[0].id)}, "
            f"from {_count(baseline)} to {_count(since)}, but replays did not show that the model is worse now."
        )


def model_detail(notebook: ExplainState) -> str:
    then, now = (", ".join(sorted(names)) for names in (notebook.served_then, notebook.served_now))
    if then and now and then != now:
        return f"the served model changed from {then} to {now}"
    return f"the model{f' {now}' if now else ''} behaves differently under the same name"


def named(parts: Sequence[RecipeChange], joiner: str = "and") -> str:
    """Their details, or past a few, their number."""
    sites = [part.site for part in parts if part.site]
    numbers = dict.fromkeys(f"{number}{site.remark}" for site in sites for number in site.numbers)
    if len(sites) == len(parts) > 1 and 1 < len(numbers) <= _MOST_LINES:
        return f"{lines_named(numbers, joiner)} of {sites[0].prompt}"
    if len(parts) > _MOST_NAMED:
        return f"{'one or more of ' if joiner == 'or' else ''}{len(parts)} {_NOUNS[parts[0].kind]}s"
    return f" {joiner} ".join(_LEADS.get(part.kind, "") + part.detail for part in parts)


def is_improvement(notebook: ExplainState, judgement: Judgement) -> bool:
    without, with_ = map(tally, sides(notebook, judgement))
    return not notebook.by_likeness and with_.passed * without.total > without.passed * with_.total


def _blame(notebook: ExplainState, judgement: Judgement) -> str:
    parts = [notebook.contrast.parts[part] for part in judgement.guilty]
    who, them = named(parts, "or" if judgement.suspects else "and"), "it" if len(parts) == 1 else "them"
    deed = "made it better" if is_improvement(notebook, judgement) else "did it"
    if len(parts) > 1 and not judgement.suspects:
        deed += ", only together" if judgement.together else ", each on its own"
    if notebook.shift:
        return f"{who} {deed}: {notebook.shift.difference}"
    without, with_ = sides(notebook, judgement)
    # "Without it" would be read as "without the line", which is the wrong way round for a line that was removed.
    is_addition = all(any(line.startswith("+") for line in part.lines) for part in parts)
    what = them if is_addition else f"the change{'s' * (len(parts) > 1)}"
    if judgement.together:
        return f"{who} {deed}: {_count(without)} pass otherwise, {_count(with_)} with {them}"
    return f"{who} {deed}: {_count(without)} pass without {what}, {_count(with_)} with {them}"


def _drift(notebook: ExplainState) -> str:
    before, now = _count(notebook.history.baseline), _count(notebook.replayed)
    seen = notebook.shift.difference if notebook.shift else f"{before} similar calls passed when recorded, {now} do now"
    return f"{model_detail(notebook)}: {seen}"


def _calm(notebook: ExplainState, judgement: Judgement) -> str:
    if notebook.by_likeness:
        return f"no change shows: {len(notebook.trials)} replays differ from the earlier answers only as by chance"
    own, baseline = tally(notebook.own()), notebook.history.baseline
    if judgement.verdict == "input":
        return f"it is this request: {_count(notebook.own())} replays pass, against {_count(baseline)} similar calls"
    often = rate_of(own.failed, own.total)
    lead = "it is chance" if own.failed else "no change shows"
    return f"{lead}: this request fails {own.failed} of {own.total} times (likely {often.low:.0%} to {often.high:.0%})"


def _doubt(notebook: ExplainState, judgement: Judgement) -> str:
    baseline = notebook.history.baseline
    if keeps_failing(notebook) and not notebook.obstacle:
        lead = f"this request keeps failing ({_count(notebook.own())} pass)"
        if not baseline:
            return f"{lead}, and with no similar calls to compare, a hard input cannot be told from a changed model"
        return f"{lead}, as similar calls do ({_count(baseline)} pass), so nothing shows what would make it pass"
    if judgement.suspects:
        part, chance = judgement.suspects[0]
        likeliest = f"{notebook.contrast.parts[part].detail} ({chance:.0%})"
        return f"no cause is certain after {len(notebook.trials)} trials, and the first suspect is {likeliest}"
    if notebook.obstacle:
        reason = notebook.obstacle.partition(". ")[0]
        return f"no cause can be named: {reason[0].lower()}{reason[1:]}"
    if notebook.by_likeness and not notebook.contrast.parts:
        return 'nothing in the recipe changed, nothing defines "good", and there are too few similar calls to compare'
    return "no cause is certain yet"


def _harmless(notebook: ExplainState, judgement: Judgement) -> str:
    parts = notebook.contrast.parts
    kinds, blamed = [parts[part].kind for part in judgement.cleared], {parts[part].kind for part in judgement.guilty}
    groups = []
    for kind in dict.fromkeys(kinds):
        count, noun = kinds.count(kind), f"{'other ' if kind in blamed else ''}{_NOUNS[kind]}"
        groups.append(f"the {noun}" if count == 1 else f"the {count} {noun}s")
    scope = "" if judgement.verdict == "changed" else " to this request"
    return f"{' and '.join(groups)} {'is' if len(kinds) == 1 else 'are'} harmless{scope}"


def _count(marks: Sequence[GradedAnswer]) -> str:
    return f"{tally(marks).passed} of {len(marks)}"
