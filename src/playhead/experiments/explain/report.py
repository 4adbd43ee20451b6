"""Turn the state of an investigation into an `Explanation`: its causes, arms, summary, notes and next commands."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from playhead.errors import Note, option
from playhead.experiments.cost import Spend
from playhead.experiments.explain.rates import GradedAnswer, arm_of, fell, rate_of, tally
from playhead.experiments.explain.recipes.prompt_diff import RecipeChange, lines_named
from playhead.experiments.explain.results import Arm, Cause, Explanation, NextStep, Suspect
from playhead.experiments.explain.state import (
    ExplainState,
    Judgement,
    TestedFix,
    find_cure,
    find_relied_on,
    is_improvement,
    is_only_source,
    judge,
    keeps_failing,
    split_trials,
)
from playhead.experiments.results import Status
from playhead.record import Record
from playhead.text import clipped, counted, format_money, one_line, short_id
from playhead.wire.failures import describe_failure

_FEWEST_WORTH_A_ROW = 4
_EDITS = {None: "", "removed": "the removal of ", "moved": "the move of "}

_Group = tuple[str, Sequence[GradedAnswer]]
_MOST_NAMED = 3
_MOST_LINES = 8
_MOST_SUSPECTED_PASSAGES = 6
_LONGEST_QUOTE = 200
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
    shrink: Path | None = None


def build_explanation(options: ExplainOptions, state: ExplainState, status: Status, spent: Spend) -> Explanation:
    judgement, parts = judge(state, outage=status == "failed"), state.diff.parts
    causes = list_causes(parts, judgement.at_fault, "or" if judgement.suspects else "and")
    harmless = list_causes(parts, judgement.cleared, "and")
    if judgement.drifted:
        causes.append(Cause(kind="model", detail=describe_model_change(state)))
    if regrading := state.regrading:
        (causes if regrading.matters else harmless).append(regrading.cause)
    verdict = "changed" if causes else judgement.verdict
    own, (good, bad) = tally(state.own()), _examples(state, judgement)
    notes, step = list(list_notes(state, judgement)), _choose_next_step(options, state, judgement)
    commands = [shlex.join(["playhead", *words]) for words in _next_commands(options, state, judgement, spent)]
    has_rate = own.total and verdict in ("noise", "input") and not state.compares_answers
    return Explanation(
        id=options.id,
        created_at=options.created_at,
        status=status,
        record=state.subject.id,
        verdict=verdict,
        summary=summarize(state, judgement, spent),
        causes=tuple(causes),
        triggers=state.triggers if judgement.triggers else (),
        together=judgement.together,
        improved=is_improvement(state, judgement),
        confidence=judgement.confidence and round(judgement.confidence, 4),
        good_means="" if state.compares_answers and not _found_shift(state) else state.good_means,
        measures_quality=not state.compares_answers,
        compared_with=state.diff.other,
        arms=list_arms(state, judgement),
        harmless=tuple(harmless),
        suspects=tuple(_list_suspects(state, judgement)),
        failure_rate=rate_of(own.failed, own.total) if has_rate else None,
        good_answer=good,
        bad_answer=bad,
        notes=tuple(note.text for note in notes),
        note_codes=tuple(note.code for note in notes),
        stop_code=state.stop_reason.code if state.stop_reason else None,
        next_commands=(step.command, *commands) if step else tuple(commands),
        next_step=step,
        shrunk=state.shrunk,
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
    if state.compares_answers and not _found_shift(state):
        return ()  # Their rates would say only that the answers are well formed.
    fresh = list(_own_arms(state, judgement))
    if judgement.drifted or not state.own() or len(state.replayed) >= _FEWEST_WORTH_A_ROW:
        fresh.append(("similar calls, replayed", state.replayed))
    arms = [arm_of(name, grades) for name, grades in fresh if grades]
    return (*arms, *(arm_of(name, grades, stored=True) for name, grades in _stored_arms(state) if grades))


def _found_shift(state: ExplainState) -> bool:
    return bool(state.shift and state.shift.source)


def _list_suspects(state: ExplainState, judgement: Judgement) -> Iterator[Suspect]:
    passages = 0
    for number, chance in judgement.suspects:
        if passage := state.passages.get(number):
            if (passages := passages + 1) <= _MOST_SUSPECTED_PASSAGES:
                yield Suspect(kind="passage", detail=f"{passage.where}: {quote(passage.text)}", chance=round(chance, 4))
        else:
            part = state.diff.parts[number]
            yield Suspect(kind=part.kind, detail=part.detail, lines=part.lines, chance=round(chance, 4))


def _own_arms(state: ExplainState, judgement: Judgement) -> Iterator[_Group]:
    parts, at_fault, everything = state.diff.parts, judgement.at_fault, state.everything
    if judgement.triggers:
        without, with_ = split_trials(state, judgement)
        is_one = len(judgement.at_fault) + len(state.triggers) == 1
        names = "without one or more of them" if judgement.together else "without any of them", "with them"
        names = ("without it", "with it") if is_one else names
        if all(each.is_missing for each in state.triggers) and not at_fault:
            names = "with the missing text", "without it"
        yield from zip(names, (without, with_), strict=True)
    elif not parts:
        yield "this request, replayed", state.own()
    elif not at_fault or judgement.suspects:
        yield "the old recipe", state.own(state.changes.isdisjoint)
        yield "mixes of the two", state.own(lambda arm: bool(arm & state.changes) and arm != everything)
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


def summarize(state: ExplainState, judgement: Judgement, spent: Spend) -> str:
    clauses = []
    if (regrading := state.regrading) and regrading.matters:
        before, after = _count(regrading.before), _count(regrading.after)
        clauses.append(f"{regrading.cause.detail}: {before} stored answers passed before, and {after} do now")
    if judgement.triggers:
        clauses.append(_describe_triggers(state, judgement))
    elif judgement.at_fault:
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
    sentences = [f"{sentence[0].upper()}{sentence[1:].removesuffix('.')}."]
    if state.compares_answers:
        sentences.insert(0, "Nothing measures the quality of these answers, so they can only be compared.")
    if judgement.triggers:
        if len(state.triggers) == 1 and (others := state.triggers[0].other_calls) is not None:
            sentences.append(f"It is in {counted(others, 'other call') if others else 'no other call'} this week.")
        cost = "" if spent.usd is None else f", {format_money(spent.usd)}"
        sentences.append(f"{counted(spent.calls, 'call')}{cost}.")
    return " ".join(sentences)


def list_notes(state: ExplainState, judgement: Judgement) -> Iterator[Note]:
    yield from state.diff.notes
    baseline, since = state.history
    if state.stop_reason:
        yield state.stop_reason
    if state.compares_answers:
        yield Note(
            "not_measured",
            "This tells whether the answers differ, not which are better. To learn why this answer is wrong, give "
            f"{option('says')} with its wrong words, or {option('check')}.",
        )
    if uncounted := sum(grade.id in state.non_answers and not grade.passed for _, grade in state.trials):
        yield Note(
            "non_answers",
            f'In {counted(uncounted, "trial")} with text removed, the model gave no answer, as in "I don\'t know". '
            "That satisfies the checks, but was not counted as a pass.",
        )
    if not judgement.blamed and len(relied := find_relied_on(state)) == 1:
        yield Note(
            "relies_on",
            f"The model seems to answer only with {relied[0].where}. Check that it is right: {quote(relied[0].text)}",
        )
    good, _ = _examples(state, judgement)
    if good and not state.diff.asks_the_same(good):
        yield Note("other_question", f"The good answer, {short_id(good)}, is to another question than this one.")
    yield from state.notes
    if (
        state.trials
        and not (state.replayed or judgement.triggers)
        and (state.compares_answers or not tally(baseline).passed)
    ):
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
    if len(sites) == len(parts) > 1 == len({site.prompt for site in sites}) and 1 < len(numbers) <= _MOST_LINES:
        return f"{lines_named(numbers, joiner)} of {sites[0].prompt}"
    if len(parts) > _MOST_NAMED:
        return f"{'one or more of ' if joiner == 'or' else ''}{len(parts)} {_NOUNS[parts[0].kind]}s"
    return f" {joiner} ".join(_LEADS.get(part.kind, "") + part.detail for part in parts)


def _describe_triggers(state: ExplainState, judgement: Judgement) -> str:
    triggers, changes = state.triggers, [state.diff.parts[part] for part in judgement.at_fault]
    is_one, is_missing = len(triggers) + len(changes) == 1, all(each.is_missing for each in triggers)
    whole = state.set_names.get(frozenset(judgement.triggers)) if len(triggers) > 1 else None
    who = triggers[0].where if len(triggers) == 1 else whole or f"{len(triggers)} passages"
    if is_missing:
        who = "a missing passage" if len(triggers) == 1 else f"{len(triggers)} missing passages"
    who = f"{who}," if "," in who else who
    who = f"{name_parts(changes)} and {who}" if changes else who
    how = ", only together" if judgement.together else "" if is_one or whole else ", each on its own"
    quotes = " ".join(quote(each.text) for each in triggers[:_MOST_NAMED] if each.kind != "media")
    quotes += " …" * bool(quotes and len(triggers) > _MOST_NAMED)
    ending = "" if quotes.removesuffix('"').endswith(tuple(".!?…。！？")) else "."
    lead = f"{who} did it{how}{quotes and ': '}{quotes}{ending}"

    without, with_ = split_trials(state, judgement)
    them = "it" if is_one or whole else "them"
    cured, harmed = "without one of them" if judgement.together else f"without {them}", f"with {them}"
    if is_missing and not changes:
        cured, harmed = f"with {them} added", f"without {them}"
    if is_only_source(state, judgement):
        silent = sum(grade.id in state.non_answers for grade in without)
        return (
            f"{lead} The request has no other source: {cured}, the model gives no answer {silent} of {len(without)} "
            f"times, and {harmed}, {_count(with_)} answers pass"
        )
    are_right = "pass" if state.silence_passes else "are right"
    return f"{lead} {_count(without)} answers {are_right} {cured}, and {_count(with_)} {harmed}"


def quote(text: str) -> str:
    return f'"{clipped(one_line(text), _LONGEST_QUOTE)}"'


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
        return f"{len(state.trials)} replays differ from the earlier answers only as by chance"
    own, baseline = tally(state.own()), state.history.baseline
    if judgement.verdict == "input":
        rates = f"{_count(state.own())} replays pass, against {_count(baseline)} similar calls"
        if not _are_passages_searched(state):
            return f"it is this request: {rates}" + ", and its passages are not all tested yet" * bool(state.passages)
        if state.non_answers:
            return (
                f"either only the question is hard, or the answer's only source is wrong: {rates}, "
                "and with passages left out the model fails or gives no answer"
            )
        return f"only the question is hard: {rates}" + ", and no passage was found at fault" * bool(state.passages)
    often = rate_of(own.failed, own.total)
    lead = "it is chance" if own.failed else "no change shows"
    return f"{lead}: this request fails {own.failed} of {own.total} times (likely {often.low:.0%} to {often.high:.0%})"


def _are_passages_searched(state: ExplainState) -> bool:
    """Whether the search of the request's own text ran to its end."""
    return state.subject_fails and bool(state.conclusion and state.conclusion.settled)


def _describe_doubt(state: ExplainState, judgement: Judgement) -> str:
    baseline, found = state.history.baseline, state.conclusion
    if found and found.settled and not state.compares_answers:
        lead = f"this request {'keeps failing' if keeps_failing(state) else 'often fails'} ({_count(state.own())} pass)"
        lead += ", no passage was found at fault" * bool(state.passages)
        if not baseline:
            return f"{lead}, and with no similar calls to compare, a hard input cannot be told from a changed model"
        return f"{lead}, and {_count(baseline)} similar calls pass; nothing shows what would make it pass"
    if judgement.suspects:
        first = next(_list_suspects(state, judgement))
        likeliest = f"{first.detail} ({first.chance:.0%})"
        return f"no cause is certain after {len(state.trials)} trials, and the first suspect is {likeliest}"
    if state.stop_reason:
        reason = state.stop_reason.text
        return f"no cause can be named: {reason[0].lower()}{reason[1:]}"
    if state.compares_answers and not state.diff.parts:
        return "nothing in the recipe changed, and there are too few similar calls to compare"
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


def list_causes(parts: Sequence[RecipeChange], numbers: Iterable[int], joiner: str) -> list[Cause]:
    """List the parts as causes. All edits to the prompt make one cause."""
    chosen = [parts[number] for number in numbers]
    causes = [Cause(kind=part.kind, detail=part.detail, lines=part.lines) for part in chosen if part.kind != "prompt"]
    if edits := [part for part in chosen if part.kind == "prompt"]:
        lines = tuple(line for edit in edits for line in edit.lines)
        causes.insert(0, Cause(kind="prompt", detail=name_parts(edits, joiner), lines=lines))
    return causes


def _examples(state: ExplainState, judgement: Judgement) -> tuple[str | None, str | None]:
    """A good and a bad answer, from either side of the cause where there is one."""
    if state.compares_answers and not _found_shift(state):
        return None, None
    similar = sorted(state.history.baseline, key=lambda grade: not state.diff.asks_the_same(grade.id))
    good: Sequence[GradedAnswer] = [*state.own(), *similar]
    bad: Sequence[GradedAnswer] = state.own()
    if judgement.blamed:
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
    checks = spell_checks(options)
    against = ["--against", short_id(options.against)] if options.against else []
    again = ["explain", short_id(state.subject.id), *against]
    is_open = judgement.verdict == "input" and not (judgement.triggers or _are_passages_searched(state))
    for trigger in state.triggers[:_MOST_NAMED] if judgement.triggers else ():
        if trigger.filter:
            yield ["ls", trigger.filter]
    if state.shrunk:
        yield ["test", state.shrunk.path]
    if state.stop_reason and (is_open or judgement.suspects or judgement.verdict == "inconclusive"):
        more = min(2 * spent.calls, MOST_CALLS)
        yield [*again, *checks, *(["--max-calls", str(more)] if more > USUAL_CALLS else [])]
    if state.compares_answers:
        yield [*again, "--says", "THE WRONG WORDS"]
        yield [*again, "--check", "judge:WHAT A GOOD ANSWER DOES"]
    if good and bad:
        yield ["diff", short_id(good), short_id(bad)]
    if state.trials:
        yield ["ls", f"finding:{short_id(options.id)}"]


def _choose_next_step(options: ExplainOptions, state: ExplainState, judgement: Judgement) -> NextStep | None:
    """The replay with the edits that were tested, or with none, the replay of a trial that lacks the fault."""
    if not judgement.blamed or judgement.suspects or state.compares_answers or is_improvement(state, judgement):
        return None
    if not (fix := state.fix):
        if (cured := find_cure(state, judgement)) is None:
            return None
        trials = state.own(cured.__eq__, cut=judgement.triggers)
        fix = TestedFix(next(grade.id for grade in trials if grade.passed), (), trials)
    edits = [word for edit in fix.edits for word in ("--edit", *edit)]
    command = shlex.join(["playhead", "replay", short_id(fix.record), "-n", "10", *edits, *spell_checks(options)])
    return NextStep(command=command, edits=fix.edits, passed=tally(fix.trials).passed, trials=len(fix.trials))


def spell_checks(options: ExplainOptions) -> list[str]:
    return [word for check in options.checks for word in ("--check", check)]
