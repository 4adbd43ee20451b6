"""Turn the state of an investigation into an `Explanation`: its causes, arms, summary, notes and next commands."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from playhead.errors import Note
from playhead.experiments.cost import Spend
from playhead.experiments.explain.rates import GradedAnswer, arm_of, fell, rate_of, tally
from playhead.experiments.explain.recipes.prompt_diff import RecipeChange, lines_named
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
_MOST_NAMED = 3
_MOST_LINES = 8
_NOUNS = {"prompt": "prompt edit", "tools": "tool change", "params": "parameter change", "route": "route change"}
_LEADS = {"params": "the setting ", "route": "the route "}
USUAL_CALLS = 100
MOST_CALLS = 1000


class ExplainOptions(NamedTuple):
    """Which explanation this is, and how it was asked for."""

    id: str
    created_at: datetime
    against: str | None
    checks: Sequence[str]
    max_calls: int


def build_explanation(options: ExplainOptions, state: ExplainState, status: Status, spent: Spend) -> Explanation:
    judgement, parts = judge(state, outage=status == "failed"), state.diff.parts
    causes = _causes(parts, judgement.at_fault, "or" if judgement.suspects else "and")
    harmless = _causes(parts, judgement.cleared, "and")
    if judgement.drifted:
        causes.append(Cause(kind="model", detail=describe_model_change(state)))
    if regrading := state.regrading:
        (causes if regrading.matters else harmless).append(regrading.cause)
    verdict = "changed" if causes else judgement.verdict
    own, (good, bad) = tally(state.own()), _examples(state, judgement)
    notes = list(list_notes(state, judgement))
    return Explanation(
        id=options.id,
        created_at=options.created_at,
        status=status,
        record=state.subject.id,
        verdict=verdict,
        summary=summarize(state, judgement),
        causes=tuple(causes),
        together=judgement.together,
        improved=is_improvement(state, judgement),
        confidence=judgement.confidence and round(judgement.confidence, 4),
        good_means=state.good_means,
        compared_with=state.diff.other,
        arms=list_arms(state, judgement),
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
        stop_code=state.stop_reason.code if state.stop_reason else None,
        next_commands=tuple(
            shlex.join(["playhead", *words]) for words in _next_commands(options, state, judgement, spent)
        ),
        calls=spent.calls,
        cost_usd=spent.usd,
    )


def explain_unanswered(options: ExplainOptions, subject: Record) -> Explanation:
    """The result for a call that an outage or its caller cut short, which says nothing about its recipe."""
    fault = describe_failure(subject)
    what = "its caller left" if subject.outcome == "cancelled" else f"the provider did not serve it ({fault})"
    return Explanation(
        id=options.id,
        created_at=options.created_at,
        status="done",
        record=subject.id,
        verdict="inconclusive",
        summary=f"This call has no whole answer because {what}, which says nothing about a recipe.",
        next_commands=(f"playhead show {short_id(subject.id)}", f"playhead replay {short_id(subject.id)}"),
        cost_usd=Decimal(0),
    )


def list_arms(state: ExplainState, judgement: Judgement) -> tuple[Arm, ...]:
    fresh = list(_own_arms(state, judgement))
    if judgement.drifted or not state.own() or len(state.replayed) >= _FEWEST_WORTH_A_ROW:
        fresh.append(("similar calls, replayed", state.replayed))
    arms = [arm_of(name, grades) for name, grades in fresh if grades]
    return (*arms, *(arm_of(name, grades, stored=True) for name, grades in _stored_arms(state) if grades))


def split_trials(state: ExplainState, judgement: Judgement) -> tuple[list[GradedAnswer], list[GradedAnswer]]:
    """The trials without the parts at fault, and those with them."""
    return state.own(lambda arm: not judgement.present_in(arm)), state.own(judgement.present_in)


def _own_arms(state: ExplainState, judgement: Judgement) -> Iterator[_Group]:
    parts, at_fault, everything = state.diff.parts, judgement.at_fault, state.everything
    if not parts:
        yield "this request, replayed", state.own()
    elif not at_fault or judgement.suspects:
        yield "the old recipe", state.own(lambda arm: not arm)
        yield "mixes of the two", state.own(lambda arm: bool(arm) and arm != everything)
        yield "the new recipe", state.own(lambda arm: arm == everything)
    elif judgement.together:
        without, with_ = split_trials(state, judgement)
        yield "without one or more of them", without
        yield f"with {' and '.join(_label(parts[part]) for part in at_fault)}", with_
    else:
        without, _ = split_trials(state, judgement)
        yield f"without {_label(parts[at_fault[0]]) if len(at_fault) == 1 else 'any of them'}", without
        for part in at_fault:
            yield f"with {_label(parts[part])}", state.own(frozenset([part]).issubset)


def _label(part: RecipeChange) -> str:
    """A part's short name. It leaves out the prompt's name, which the summary has."""
    return _EDITS[part.site.how] + lines_named(part.site.numbers) if part.site else part.detail


def _stored_arms(state: ExplainState) -> Iterator[_Group]:
    baseline, since = state.history
    yield f"similar calls, as recorded{' before they got worse' if since else ''}", baseline
    yield "similar calls, as recorded since", since
    yield "calls under the new recipe, as recorded", state.later
    if (regrading := state.regrading) and regrading.matters:
        yield "stored answers, by the old evaluators", regrading.before
        yield "the same answers, by the new evaluators", regrading.after


def summarize(state: ExplainState, judgement: Judgement) -> str:
    clauses = []
    if (regrading := state.regrading) and regrading.matters:
        before, after = _count(regrading.before), _count(regrading.after)
        clauses.append(f"{regrading.cause.detail}: {before} stored answers passed before, and {after} do now")
    if judgement.at_fault:
        clauses.append(_describe_fault(state, judgement))
    if judgement.drifted:
        clauses.append(_describe_drift(state))
    if not clauses:
        clauses.append(
            _describe_doubt(state, judgement)
            if judgement.verdict == "inconclusive"
            else _describe_no_change(state, judgement)
        )
    elif judgement.verdict == "noise":
        clauses.append("the answers themselves are no worse")
    if judgement.cleared:
        clauses.append(_describe_harmless(state, judgement))
    sentence = "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:].removesuffix('.')}."


def list_notes(state: ExplainState, judgement: Judgement) -> Iterator[Note]:
    yield from state.diff.notes
    baseline, since = state.history
    if state.stop_reason:
        yield state.stop_reason
    if state.compares_answers:
        yield Note(
            "not_measured",
            "No evaluator measures quality here, so this tells whether the answers differ, not which are better.",
        )
    if state.trials and not state.replayed and (state.compares_answers or not tally(baseline).passed):
        yield Note(
            "model_update_not_tested",
            "No similar call with a good stored answer was replayed, so a silent model update is not ruled out.",
        )
    if judgement.verdict in ("noise", "input") and fell(baseline, state.later):
        yield Note(
            "may_harm_others",
            f"The change does not affect this request, but it may harm others: {_count(baseline)} stored answers "
            f"passed before it, and {_count(state.later)} after. Explain one of those that failed.",
        )
    if since and not judgement.drifted:
        yield Note(
            "drift_not_confirmed",
            f"Stored answers under the old recipe got worse at record {short_id(since[0].id)}, "
            f"from {_count(baseline)} to {_count(since)}, but replays did not show that the model is worse now.",
        )


def describe_model_change(state: ExplainState) -> str:
    then, now = (", ".join(sorted(names)) for names in (state.served_then, state.served_now))
    if then and now and then != now:
        return f"the served model changed from {then} to {now}"
    return f"the model{f' {now}' if now else ''} behaves differently under the same name"


def name_parts(parts: Sequence[RecipeChange], joiner: str = "and") -> str:
    """Name the parts one by one, or give their number if there are many."""
    sites = [part.site for part in parts if part.site]
    numbers = dict.fromkeys(f"{number}{site.remark}" for site in sites for number in site.numbers)
    if len(sites) == len(parts) > 1 and 1 < len(numbers) <= _MOST_LINES:
        return f"{lines_named(numbers, joiner)} of {sites[0].prompt}"
    if len(parts) > _MOST_NAMED:
        return f"{'one or more of ' if joiner == 'or' else ''}{len(parts)} {_NOUNS[parts[0].kind]}s"
    return f" {joiner} ".join(_LEADS.get(part.kind, "") + part.detail for part in parts)


def is_improvement(state: ExplainState, judgement: Judgement) -> bool:
    without, with_ = map(tally, split_trials(state, judgement))
    return not state.compares_answers and with_.passed * without.total > without.passed * with_.total


def _describe_fault(state: ExplainState, judgement: Judgement) -> str:
    parts = [state.diff.parts[part] for part in judgement.at_fault]
    who, them = name_parts(parts, "or" if judgement.suspects else "and"), "it" if len(parts) == 1 else "them"
    effect = "made it better" if is_improvement(state, judgement) else "did it"
    if len(parts) > 1 and not judgement.suspects:
        effect += ", only together" if judgement.together else ", each on its own"
    if state.shift:
        return f"{who} {effect}: {state.shift.difference}"
    without, with_ = split_trials(state, judgement)
    # "Without it" would be read as "without the line", which is the wrong way round for a line that was removed.
    is_addition = all(any(line.startswith("+") for line in part.lines) for part in parts)
    what = them if is_addition else f"the change{'s' * (len(parts) > 1)}"
    if judgement.together:
        return f"{who} {effect}: {_count(without)} pass otherwise, {_count(with_)} with {them}"
    return f"{who} {effect}: {_count(without)} pass without {what}, {_count(with_)} with {them}"


def _describe_drift(state: ExplainState) -> str:
    before, now = _count(state.history.baseline), _count(state.replayed)
    seen = state.shift.difference if state.shift else f"{before} similar calls passed when recorded, {now} do now"
    return f"{describe_model_change(state)}: {seen}"


def _describe_no_change(state: ExplainState, judgement: Judgement) -> str:
    if state.compares_answers:
        return f"no change shows: {len(state.trials)} replays differ from the earlier answers only as by chance"
    own, baseline = tally(state.own()), state.history.baseline
    if judgement.verdict == "input":
        return f"it is this request: {_count(state.own())} replays pass, against {_count(baseline)} similar calls"
    often = rate_of(own.failed, own.total)
    lead = "it is chance" if own.failed else "no change shows"
    return f"{lead}: this request fails {own.failed} of {own.total} times (likely {often.low:.0%} to {often.high:.0%})"


def _describe_doubt(state: ExplainState, judgement: Judgement) -> str:
    baseline = state.history.baseline
    if keeps_failing(state) and not state.stop_reason:
        lead = f"this request keeps failing ({_count(state.own())} pass)"
        if not baseline:
            return f"{lead}, and with no similar calls to compare, a hard input cannot be told from a changed model"
        return f"{lead}, as similar calls do ({_count(baseline)} pass), so nothing shows what would make it pass"
    if judgement.suspects:
        part, chance = judgement.suspects[0]
        likeliest = f"{state.diff.parts[part].detail} ({chance:.0%})"
        return f"no cause is certain after {len(state.trials)} trials, and the first suspect is {likeliest}"
    if state.stop_reason:
        reason = state.stop_reason.text
        return f"no cause can be named: {reason[0].lower()}{reason[1:]}"
    if state.compares_answers and not state.diff.parts:
        return 'nothing in the recipe changed, nothing defines "good", and there are too few similar calls to compare'
    return "no cause is certain yet"


def _describe_harmless(state: ExplainState, judgement: Judgement) -> str:
    parts = state.diff.parts
    kinds, blamed = [parts[part].kind for part in judgement.cleared], {parts[part].kind for part in judgement.at_fault}
    groups = []
    for kind in dict.fromkeys(kinds):
        count, noun = kinds.count(kind), f"{'other ' if kind in blamed else ''}{_NOUNS[kind]}"
        groups.append(f"the {noun}" if count == 1 else f"the {count} {noun}s")
    scope = "" if judgement.verdict == "changed" else " to this request"
    return f"{' and '.join(groups)} {'is' if len(kinds) == 1 else 'are'} harmless{scope}"


def _count(grades: Sequence[GradedAnswer]) -> str:
    return f"{tally(grades).passed} of {len(grades)}"


def _causes(parts: Sequence[RecipeChange], numbers: Iterable[int], joiner: str) -> list[Cause]:
    """List the parts as causes. All edits to the prompt make one cause."""
    chosen = [parts[number] for number in numbers]
    causes = [Cause(kind=part.kind, detail=part.detail) for part in chosen if part.kind != "prompt"]
    if edits := [part for part in chosen if part.kind == "prompt"]:
        lines = tuple(line for edit in edits for line in edit.lines)
        causes.insert(0, Cause(kind="prompt", detail=name_parts(edits, joiner), lines=lines))
    return causes


def _examples(state: ExplainState, judgement: Judgement) -> tuple[str | None, str | None]:
    """A good and a bad answer, from either side of the cause where there is one."""
    good: Sequence[GradedAnswer] = [*state.own(), *state.history.baseline]
    bad: Sequence[GradedAnswer] = state.own()
    if judgement.at_fault:
        without, with_ = split_trials(state, judgement)
        good, bad = (with_, without) if is_improvement(state, judgement) else (without, with_)
    elif judgement.drifted:
        good, bad = state.history.baseline, state.replayed
    elif (regrading := state.regrading) and regrading.matters:
        good, bad = regrading.after, [grade for grade in reversed(regrading.after) if grade not in regrading.before]
    passed, failed = (each.id for each in good if each.passed), (each.id for each in bad if not each.passed)
    return next(passed, None), next(failed, None)


def _next_commands(
    options: ExplainOptions, state: ExplainState, judgement: Judgement, spent: Spend
) -> Iterator[list[str]]:
    good, bad = _examples(state, judgement)
    checks = [word for check in options.checks for word in ("--check", check)]
    against = ["--against", short_id(options.against)] if options.against else []
    again = ["explain", short_id(state.subject.id), *against]
    if state.stop_reason and (judgement.suspects or judgement.verdict == "inconclusive"):
        more = min(2 * spent.calls, MOST_CALLS)
        yield [*again, *checks, *(["--max-calls", str(more)] if more > USUAL_CALLS else [])]
    if state.compares_answers:
        yield [*again, "--check", "judge:WHAT A GOOD ANSWER DOES"]
    elif bad and (undoing := _undo_options(state, judgement)):
        yield ["replay", short_id(bad), "-n", "10", *undoing, *checks]
    if good and bad:
        yield ["diff", short_id(good), short_id(bad)]
    if state.trials:
        yield ["ls", f"finding:{short_id(options.id)}"]


def _undo_options(state: ExplainState, judgement: Judgement) -> list[str]:
    """The option of `replay` that takes back the one harmful line, where that is the whole cause."""
    if len(judgement.at_fault) != 1 or is_improvement(state, judgement):
        return []
    lines = state.diff.parts[judgement.at_fault[0]].lines
    added, removed = ([line[2:] for line in lines if line.startswith(sign)] for sign in "+-")
    call = state.diff.call(state.everything)
    matches = locate_request(call.api, call.body).find_replacements(added[0], "") if len(added) == 1 else []
    # `--edit` replaces every match in the request, and fills in no variable.
    if [match.part.role for match in matches] != ["system"] or "{" in "".join(removed):
        return []
    return ["--edit", added[0], "\n".join(removed)]
