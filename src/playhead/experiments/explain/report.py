"""Turn the notebook into an `Explanation`."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from playhead.errors import Note
from playhead.experiments.cost import Spend
from playhead.experiments.explain.rates import GradedAnswer, arm_of, fell, rate_of, tally
from playhead.experiments.explain.recipes import RecipeChange
from playhead.experiments.explain.recipes.prompt_diff import lines_named
from playhead.experiments.explain.results import Arm, Cause, Explanation, Suspect
from playhead.experiments.explain.state import ExplainState, Judgement, judge, keeps_failing
from playhead.experiments.results import Status
from playhead.record import Record
from playhead.text import short_id
from playhead.wire.editing import locate_request
from playhead.wire.failures import describe_failure

_FEWEST_WORTH_A_ROW = 4
_EDITS = {None: "", "removed": "the removal of ", "moved": "the move of "}

_Group = tuple[str, Sequence[GradedAnswer]]


def arms_of(notebook: ExplainState, judgement: Judgement) -> tuple[Arm, ...]:
    fresh = list(_own(notebook, judgement))
    if judgement.drifted or not notebook.own() or len(notebook.replayed) >= _FEWEST_WORTH_A_ROW:
        fresh.append(("similar calls, replayed", notebook.replayed))
    arms = [arm_of(name, marks) for name, marks in fresh if marks]
    return (*arms, *(arm_of(name, marks, stored=True) for name, marks in _stored(notebook) if marks))


def sides(notebook: ExplainState, judgement: Judgement) -> tuple[list[GradedAnswer], list[GradedAnswer]]:
    """The trials without the parts at fault, and those with them."""
    return notebook.own(lambda arm: not judgement.present_in(arm)), notebook.own(judgement.present_in)


def _own(notebook: ExplainState, judgement: Judgement) -> Iterator[_Group]:
    parts, guilty, everything = notebook.contrast.parts, judgement.guilty, notebook.everything
    if not parts:
        yield "this request, replayed", notebook.own()
    elif not guilty or judgement.suspects:
        yield "the old recipe", notebook.own(lambda arm: not arm)
        yield "mixes of the two", notebook.own(lambda arm: bool(arm) and arm != everything)
        yield "the new recipe", notebook.own(lambda arm: arm == everything)
    elif judgement.together:
        without, with_ = sides(notebook, judgement)
        yield "without one or more of them", without
        yield f"with {' and '.join(_label(parts[part]) for part in guilty)}", with_
    else:
        without, _ = sides(notebook, judgement)
        yield f"without {_label(parts[guilty[0]]) if len(guilty) == 1 else 'any of them'}", without
        for part in guilty:
            yield f"with {_label(parts[part])}", notebook.own(frozenset([part]).issubset)


def _label(part: RecipeChange) -> str:
    """Without the prompt's name, which the summary has."""
    return _EDITS[part.site.how] + lines_named(part.site.numbers) if part.site else part.detail


def _stored(notebook: ExplainState) -> Iterator[_Group]:
    baseline, since = notebook.history
    yield f"similar calls, as recorded{' before they got worse' if since else ''}", baseline
    yield "similar calls, as recorded since", since
    yield "calls under the new recipe, as recorded", notebook.later
    if (regrading := notebook.regrading) and regrading.matters:
        yield "stored answers, by the old evaluators", regrading.before
        yield "the same answers, by the new evaluators", regrading.after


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


def notes_of(notebook: ExplainState, judgement: Judgement) -> Iterator[Note]:
    yield from notebook.contrast.notes
    baseline, since = notebook.history
    if notebook.obstacle:
        yield notebook.obstacle
    if notebook.by_likeness:
        yield Note(
            "not_measured",
            "No evaluator measures quality here, so this tells whether the answers differ, not which are better.",
        )
    if notebook.trials and not notebook.replayed and (notebook.by_likeness or not tally(baseline).passed):
        yield Note(
            "model_update_not_tested",
            "No similar call with a good stored answer was replayed, so a silent model update is not ruled out.",
        )
    if judgement.verdict in ("noise", "input") and fell(baseline, notebook.later):
        yield Note(
            "may_harm_others",
            f"The change does not affect this request, but it may harm others: {_count(baseline)} stored answers "
            f"passed before it, and {_count(notebook.later)} after. Explain one of those that failed.",
        )
    if since and not judgement.drifted:
        yield Note(
            "drift_not_confirmed",
            f"Stored answers under the old recipe got worse at record {short_id(since[0].id)}, "
            f"from {_count(baseline)} to {_count(since)}, but replays did not show that the model is worse now.",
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
        reason = notebook.obstacle.text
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


USUAL_CALLS = 100
MOST_CALLS = 1000


class ExplainOptions(NamedTuple):
    """Which explanation this is, and how it was asked for."""

    id: str
    created_at: datetime
    against: str | None
    checks: Sequence[str]
    max_calls: int


def explanation_of(commission: ExplainOptions, notebook: ExplainState, status: Status, spent: Spend) -> Explanation:
    judgement, parts = judge(notebook, outage=status == "failed"), notebook.contrast.parts
    causes = _causes(parts, judgement.guilty, "or" if judgement.suspects else "and")
    harmless = _causes(parts, judgement.cleared, "and")
    if judgement.drifted:
        causes.append(Cause(kind="model", detail=model_detail(notebook)))
    if regrading := notebook.regrading:
        (causes if regrading.matters else harmless).append(regrading.cause)
    verdict = "changed" if causes else judgement.verdict
    own, (good, bad) = tally(notebook.own()), _examples(notebook, judgement)
    notes = list(notes_of(notebook, judgement))
    return Explanation(
        id=commission.id,
        created_at=commission.created_at,
        status=status,
        record=notebook.subject.id,
        verdict=verdict,
        summary=summary_of(notebook, judgement),
        causes=tuple(causes),
        together=judgement.together,
        improved=is_improvement(notebook, judgement),
        confidence=judgement.confidence and round(judgement.confidence, 4),
        good_means=notebook.good_means,
        compared_with=notebook.contrast.other,
        arms=arms_of(notebook, judgement),
        harmless=tuple(harmless),
        suspects=tuple(
            Suspect(kind=parts[part].kind, detail=parts[part].detail, lines=parts[part].lines, chance=round(chance, 4))
            for part, chance in judgement.suspects
        ),
        failure_rate=rate_of(own.failed, own.total) if own.total and verdict in ("noise", "input") else None,
        good_answer=good,
        bad_answer=bad,
        notes=tuple(note.text for note in notes),
        note_codes=tuple(note.code for note in notes),
        stop_code=notebook.obstacle.code if notebook.obstacle else None,
        next_commands=tuple(
            shlex.join(["playhead", *words]) for words in _next_commands(commission, notebook, judgement, spent)
        ),
        calls=spent.calls,
        cost_usd=spent.usd,
    )


def unanswered(commission: ExplainOptions, subject: Record) -> Explanation:
    """For a call that an outage or its caller cut short, which says nothing about its recipe."""
    fault = describe_failure(subject)
    what = "its caller left" if subject.outcome == "cancelled" else f"the provider did not serve it ({fault})"
    return Explanation(
        id=commission.id,
        created_at=commission.created_at,
        status="done",
        record=subject.id,
        verdict="inconclusive",
        summary=f"This call has no whole answer because {what}, which says nothing about a recipe.",
        next_commands=(f"playhead show {short_id(subject.id)}", f"playhead replay {short_id(subject.id)}"),
        cost_usd=Decimal(0),
    )


def _causes(parts: Sequence[RecipeChange], numbers: Iterable[int], joiner: str) -> list[Cause]:
    """The prompt's edits as one, and each other part by itself."""
    chosen = [parts[number] for number in numbers]
    causes = [Cause(kind=part.kind, detail=part.detail) for part in chosen if part.kind != "prompt"]
    if edits := [part for part in chosen if part.kind == "prompt"]:
        lines = tuple(line for edit in edits for line in edit.lines)
        causes.insert(0, Cause(kind="prompt", detail=named(edits, joiner), lines=lines))
    return causes


def _examples(notebook: ExplainState, judgement: Judgement) -> tuple[str | None, str | None]:
    """A good and a bad answer, from either side of the cause where there is one."""
    good: Sequence[GradedAnswer] = [*notebook.own(), *notebook.history.baseline]
    bad: Sequence[GradedAnswer] = notebook.own()
    if judgement.guilty:
        without, with_ = sides(notebook, judgement)
        good, bad = (with_, without) if is_improvement(notebook, judgement) else (without, with_)
    elif judgement.drifted:
        good, bad = notebook.history.baseline, notebook.replayed
    elif (regrading := notebook.regrading) and regrading.matters:
        good, bad = regrading.after, [mark for mark in reversed(regrading.after) if mark not in regrading.before]
    return next((each.id for each in good if each.passed), None), next(
        (each.id for each in bad if not each.passed), None
    )


def _next_commands(
    commission: ExplainOptions, notebook: ExplainState, judgement: Judgement, spent: Spend
) -> Iterator[list[str]]:
    good, bad = _examples(notebook, judgement)
    checks = [word for check in commission.checks for word in ("--check", check)]
    again = [
        "explain",
        short_id(notebook.subject.id),
        *(["--against", commission.against[:8]] if commission.against else []),
    ]
    if notebook.obstacle and (judgement.suspects or judgement.verdict == "inconclusive"):
        more = min(2 * spent.calls, MOST_CALLS)
        yield [*again, *checks, *(["--max-calls", str(more)] if more > USUAL_CALLS else [])]
    if notebook.by_likeness:
        yield [*again, "--check", "judge:WHAT A GOOD ANSWER DOES"]
    elif bad and (undoing := _undoing(notebook, judgement)):
        yield ["replay", bad[:8], "-n", "10", *undoing, *checks]
    if good and bad:
        yield ["diff", good[:8], bad[:8]]
    if notebook.trials:
        yield ["ls", f"finding:{short_id(commission.id)}"]


def _undoing(notebook: ExplainState, judgement: Judgement) -> list[str]:
    """The option of `replay` that takes back the one harmful line, where that is the whole cause."""
    if len(judgement.guilty) != 1 or is_improvement(notebook, judgement):
        return []
    lines = notebook.contrast.parts[judgement.guilty[0]].lines
    added, removed = ([line[2:] for line in lines if line.startswith(sign)] for sign in "+-")
    call = notebook.contrast.call(notebook.everything)
    matches = locate_request(call.api, call.body).find_replacements(added[0], "") if len(added) == 1 else []
    # `--edit` replaces every match in the request, and fills in no variable.
    if [match.part.role for match in matches] != ["system"] or "{" in "".join(removed):
        return []
    return ["--edit", added[0], "\n".join(removed)]
