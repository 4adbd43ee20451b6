"""Turn the state of a thread's investigation into an `Explanation`."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from playhead.errors import Note
from playhead.experiments.blame.investigation import BlameState
from playhead.experiments.blame.recipes import RecipeTest
from playhead.experiments.blame.search import Kind, Probe
from playhead.experiments.blame.tool_results import ResultTest
from playhead.experiments.cost import Spend
from playhead.experiments.explain.rates import GradedAnswer, arm_of, rate_of, tally
from playhead.experiments.explain.report import (
    MOST_CALLS,
    ExplainOptions,
    build_explanation,
    list_causes,
    name_parts,
    quote,
    spell_checks,
)
from playhead.experiments.explain.results import Arm, Explanation, NextStep, StepEvidence, Trigger, Verdict
from playhead.experiments.request import Edit
from playhead.experiments.results import Status
from playhead.text import short_id

USUAL_THREAD_CALLS = 300
_WORTH_NAMING = 0.15
_FEWEST_FOR_A_RATE = 8
_NO_SLIP = 0.9


class BlameReport:
    """Words what has been found about a thread."""

    def __init__(self, options: ExplainOptions, state: BlameState, ref: str, *, has_program: bool) -> None:
        self._options, self._state, self._ref, self._has_program = options, state, ref, has_program
        self._last = len(state.steps) - 1

    def build(self, status: Status, spent: Spend, notes: Sequence[Note]) -> Explanation:
        options, state, final = self._options, self._state, self._state.steps[-1].record.id
        verdict, summary = self._conclude()
        base = Explanation(
            id=options.id, created_at=options.created_at, status=status, record=final, verdict=verdict, summary=summary
        )
        if test := self._changed:
            parts, rest = test.diff.parts, [at for at in range(len(test.diff.parts)) if at not in test.at_fault]
            causes, harmless = list_causes(parts, test.at_fault, "or"), list_causes(parts, rest, "and")
            base = replace(base, causes=tuple(causes), harmless=tuple(harmless), compared_with=test.diff.other)
        elif result := state.result:
            other = result.other
            where = f"the result of {other.name} in step {other.step.number}"
            trigger = Trigger(text=other.own_text, where=where, record=other.step.record.id, kind="result")
            base = replace(base, triggers=(trigger,))
        elif state.inside:
            found = build_explanation(options, state.inside, status, spent)
            base = replace(found, record=final, verdict=verdict if state.blamed and not found.causes else found.verdict)
            base = replace(base, summary=f"{summary} {found.summary}", triggers=state.triggers, failure_rate=None)
        elif (at := state.slip) is not None and state.blamed:
            base = replace(base, confidence=round(float(state.search.chances[at]), 4), bad_answer=state.blamed.record)
            base = replace(base, good_answer=state.better.get(state.blamed.number))
        elif verdict == "noise" and not state.passes:
            own = tally(self._grades("fork", self._last))
            base = replace(base, failure_rate=rate_of(own.failed, own.total))
        kept = [Note(*each) for each in zip(base.note_codes, base.notes, strict=True)]
        notes = [*filter(None, [state.stop_reason]), *notes, *self._list_notes(), *kept]
        step = self._choose_next_step(base.next_step)
        return replace(
            base,
            good_means=state.good_means,
            step=state.blamed,
            steps=tuple(self._list_evidence()),
            paraphrases=tuple(state.paraphrases),
            arms=base.arms or tuple(self._list_arms()),
            notes=tuple(note.text for note in notes),
            note_codes=tuple(note.code for note in notes),
            stop_code=state.stop_reason.code if state.stop_reason else None,
            next_step=step,
            next_commands=(*([step.command] if step else ()), *self._list_commands(base, spent)),
            calls=spent.calls,
            cost_usd=spent.usd,
        )

    @property
    def _changed(self) -> RecipeTest | None:
        return test if (test := self._state.recipe) and test.at_fault else None

    def _conclude(self) -> tuple[Verdict, str]:
        state, search = self._state, self._state.search
        if state.passes:
            return "noise", "This run passes, so no step is at fault."
        if self._changed:
            return "changed", _describe_change(self._changed)
        if state.result:
            return "step", _describe_result(state.result)
        if state.inside:
            return "step", self._describe_cause()
        if state.blamed and (at := state.slip) is not None:
            return "step", self._describe_slip(at)
        final = tally(self._grades("fork", self._last))
        if search.no_slip >= _NO_SLIP and final.total >= _FEWEST_FOR_A_RATE and 4 * final.passed > final.total:
            rate = f"{final.passed} of {final.total} times"
            return "noise", f"It is chance: the final request passes {rate}, and no step was found at fault."
        forks = [grade for probe, grades in state.grades.items() if probe.kind == "fork" for grade in grades]
        if search.no_slip >= _NO_SLIP:
            return "inconclusive", (
                f"No step was found at fault: {_count(forks)} forks pass. "
                "The task may be too hard for the model, or a tool may always give a wrong result."
            )
        if (chance := search.chances[at := int(search.chances.argmax())]) >= _WORTH_NAMING and forks:
            suspect = f"step {state.steps[at].number} ({chance:.0%})"
            summary = f"No step is certain to be at fault, and the first suspect is {suspect}."
            if search.trials[at].splice.yes and not search.trials[at].fork.yes:
                summary += (
                    f" With only that step changed, {_count(self._grades('splice', at))} final answers pass, "
                    "but no whole fork from it was seen to."
                )
            return "inconclusive", summary
        return "inconclusive", "No step is certain to be at fault."

    def _describe_slip(self, at: int) -> str:
        number, seen = self._state.steps[at].number, self._state.search.trials[at].resample
        forks, splices = self._grades("fork", at), self._grades("splice", at)
        if at == self._last:
            return f"The answer of step {number}, the last, went wrong: from that step, {_count(forks)} forks pass."
        cures = [f"{_count(forks)} forks from that step"] * bool(forks)
        cures += [f"{_count(splices)} final answers with only that step changed"] * bool(splices)
        after = [grade for later in range(at + 1, self._last + 1) for grade in self._grades("fork", later)]
        return (
            f"The answer of step {number} went wrong. Asked again, the model did the same {seen.yes} of {seen.known} "
            f"times. The run passes in {' and '.join(cures)}, but in {_count(after)} forks from later steps."
        )

    def _describe_cause(self) -> str:
        state = self._state
        assert state.inside
        searched = next(step.number for step in state.steps if step.record.id == state.inside.subject.id)
        where = f"The request of step {searched} shows why."
        if not (blamed := state.blamed):
            return where
        if blamed.part == "tool_result":
            return f"The tool call of step {blamed.number} got the result at fault. {where}"
        return f"The answer of step {blamed.number} went wrong. {where}"

    def _grades(self, kind: Kind, at: int) -> list[GradedAnswer]:
        return self._state.grades.get(Probe(kind, at), [])

    def _list_evidence(self) -> Iterator[StepEvidence]:
        search = self._state.search
        for step, trials, chance in zip(self._state.steps, search.trials, search.chances.tolist(), strict=True):
            if trials.resample.known or trials.fork.known:
                yield StepEvidence(
                    number=step.number,
                    record=step.record.id,
                    chance=round(chance, 4),
                    resampled=trials.resample.known,
                    repeated=trials.resample.yes,
                    splices=trials.splice.known,
                    splices_passed=trials.splice.yes,
                    forks=trials.fork.known,
                    forks_passed=trials.fork.yes,
                )

    def _list_arms(self) -> Iterator[Arm]:
        """All the forks, and the splices that passed or that bear on the verdict."""
        if self._changed:
            yield from map(arm_of, ("forks without the change", "forks with it"), self._changed.split_forks())
            return
        if test := self._state.result:
            yield arm_of("with the other result", test.with_other)
            yield arm_of("with the run's own", test.with_own)
            return
        for at, step in enumerate(self._state.steps):
            if tally(splices := self._grades("splice", at)).passed:
                yield arm_of(f"with only step {step.number} changed", splices)
            if forks := self._grades("fork", at):
                yield arm_of(f"live from step {step.number}{', the last' * (at == self._last)}", forks)

    def _list_notes(self) -> Iterator[Note]:
        state = self._state
        if len({each.record for each in state.triggers if each.record}) > 1:
            yield Note("several_steps", "The passages at fault come from several steps, of which the first is named.")

    def _choose_next_step(self, own: NextStep | None) -> NextStep | None:
        state = self._state
        if state.fix:
            return self._spell_fork(*state.fix)
        if state.inside:
            return own if state.inside.subject.id == state.steps[-1].record.id and self._options.checks else None
        if (at := state.slip) is None or not state.blamed:
            return None
        return self._spell_fork(state.steps[at].number, (), self._grades("fork", at))

    def _spell_fork(self, number: int, edits: tuple[Edit, ...], forks: list[GradedAnswer]) -> NextStep | None:
        if not (passed := tally(forks).passed):
            return None
        words = [word for edit in edits for word in ("--edit", *edit)]
        command = self._spell("replay", "--from", str(number), "-n", "3", *words)
        return NextStep(command=command, edits=edits, passed=passed, trials=len(forks))

    def _spell(self, verb: str, *words: str) -> str:
        # A finding is stored and shared, and a command line may hold a key.
        program = ["--", "YOUR_PROGRAM"] if self._has_program else []
        return shlex.join(["playhead", verb, self._short_ref, *words, *spell_checks(self._options), *program])

    @property
    def _short_ref(self) -> str:
        by, _, name = self._ref.partition(":")
        return f"thread:{short_id(name)}" if by == "thread" else self._ref

    def _list_commands(self, found: Explanation, spent: Spend) -> Iterator[str]:
        state, cap = self._state, self._options.max_calls
        if (
            found.verdict == "inconclusive"
            and state.stop_reason
            and state.stop_reason.code == "call_cap"
            and cap < MOST_CALLS
        ):
            yield self._spell("explain", "--max-calls", str(min(max(2 * cap, USUAL_THREAD_CALLS), MOST_CALLS)))
        yield from (shlex.join(["playhead", "ls", each.filter]) for each in state.triggers[:1] if each.filter)
        if found.good_answer and found.bad_answer:
            yield f"playhead diff {short_id(found.good_answer)} {short_id(found.bad_answer)}"
        yield shlex.join(["playhead", "show", self._short_ref])
        if spent.calls:
            yield f"playhead ls finding:{short_id(self._options.id)}"


def _describe_change(test: RecipeTest) -> str:
    who, (without, with_) = name_parts([test.diff.parts[at] for at in test.at_fault], "or"), test.split_forks()
    return (
        f"{who[0].upper()}{who[1:]} did it, and no one step: from step {test.step.number}, "
        f"{_count(without)} forks pass without the change, and {_count(with_)} with it."
    )


def _describe_result(test: ResultTest) -> str:
    other, what = test.other, "forks" if test.by_forks else "final answers"
    return (
        f"The tool call of step {other.step.number} got the result at fault. In another run, the same call of "
        f"{other.name} got {quote(other.text)}. With that, {_count(test.with_other)} {what} pass, "
        f"and with its own result {_count(test.with_own)}."
    )


def _count(grades: Sequence[GradedAnswer]) -> str:
    return f"{tally(grades).passed} of {len(grades)}"
