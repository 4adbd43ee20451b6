"""Turn the notebook into an `Explanation`."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from playhead.experiments.allowance import Spend
from playhead.experiments.explain.arms import arms_of, sides
from playhead.experiments.explain.notebook import ExplainState
from playhead.experiments.explain.rates import GradedAnswer, rate_of, tally
from playhead.experiments.explain.recipes import RecipeChange
from playhead.experiments.explain.results import Cause, Explanation, Suspect
from playhead.experiments.explain.verdict import Judgement, judge
from playhead.experiments.explain.wording import is_improvement, model_detail, named, notes_of, summary_of
from playhead.experiments.results import Status
from playhead.record import Record
from playhead.text import short_id
from playhead.wire.documents import parse_object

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
        notes=tuple(notes_of(notebook, judgement)),
        next_commands=tuple(
            shlex.join(["playhead", *words]) for words in _next_commands(commission, notebook, judgement, spent)
        ),
        calls=spent.calls,
        cost_usd=spent.usd,
    )


def unanswered(commission: ExplainOptions, subject: Record) -> Explanation:
    """For a call that an outage or its caller cut short, which says nothing about its recipe."""
    fault = " ".join(str(each) for each in (subject.status, subject.error_code) if each) or subject.outcome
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
    system = call.api.read_request(call.path, parse_object(call.body) or {}).system
    # `--edit` replaces every match, in the system prompt alone, and fills in no variable.
    if len(added) != 1 or system.count(added[0]) != 1 or "{" in "".join(removed):
        return []
    return ["--edit", added[0], "\n".join(removed)]
