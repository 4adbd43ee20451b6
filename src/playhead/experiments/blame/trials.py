"""The trials that blame makes on a run, each with whether the run then ends well."""

from collections import Counter, defaultdict
from typing import Literal, NamedTuple

from msgspec.structs import replace

from playhead.errors import Note, PlayheadError, ReplayRefused, option
from playhead.evaluators import Definition, definitions_of, parse_check
from playhead.experiments.blame.changes import find_changes
from playhead.experiments.cost import TrialSpec
from playhead.experiments.explain.grading import default_criteria, is_defective, select_criteria
from playhead.experiments.explain.rates import GradedAnswer
from playhead.experiments.explain.recipes.select import RecipeDiffs, compare_recipes
from playhead.experiments.explain.report import ExplainOptions
from playhead.experiments.explain.results import ExplainEstimate
from playhead.experiments.forks.forker import Forker
from playhead.experiments.forks.recorded import calls_of
from playhead.experiments.forks.spec import ForkSpec, Program
from playhead.experiments.request import Changes, Edit
from playhead.experiments.runner import Trial, TrialRunner
from playhead.gateway import Call
from playhead.scoring.runs import has_passed, score_run
from playhead.store.store import Store
from playhead.text import counted
from playhead.threads.thread import Step, Thread, load_thread
from playhead.wire.editing import LocatedRequest
from playhead.wire.parse import ParsedCall

Placing = Literal["replace", "insert", "drop"]
"""Whether a splice's answer takes the recorded one's place, goes before it, or only shows that it was needless."""

_CALLS_PER_RUN = 10
_NEXT_STEPS = 3
_NEEDS_PROGRAM = ("tool_not_recorded", "cannot_follow")


class OtherResult(NamedTuple):
    """What one of a step's tool calls got in other runs, where that is not what it got in this one."""

    step: Step
    place: int
    name: str
    own_text: str
    text: str
    record: str | None


class RunTrials:
    """Makes trials from recorded results, and with the program where those do not suffice.

    A trial that shows nothing gives None. Raises PlayheadError if nothing says what a good run is.
    """

    def __init__(
        self,
        store: Store,
        thread: Thread,
        runner: TrialRunner,
        options: ExplainOptions,
        program: Program | None,
        *,
        force: bool,
    ) -> None:
        self.store, self.thread, self.runner, self.finding_id = store, thread, runner, options.id
        self.against, self._force, self._program, self._max_calls = options.against, force, program, options.max_calls
        self.checks = self._choose_checks(options)
        self.good_means = "the program must exit with 0"
        if self.checks:
            self.good_means = f"satisfy {', '.join(each.name for each in self.checks)}"
        # Where only the exit status grades, each answer takes a run.
        self._max_runs = max(options.max_calls // (_CALLS_PER_RUN if self.checks else 1), 1) if program else 0
        self._key = f"explain:{options.id}"
        self._forker = Forker(store, thread, runner, self.checks, program, self._max_runs, self._key, force)
        self._run = self._forker.run
        self.steps = list(self._run.steps)
        self._diffs: dict[int, RecipeDiffs] = {}
        self._needs_program = not self.checks
        self._forbidden: Step | None = None
        self._placings: dict[int, Placing] = {}
        self.resamples = defaultdict[int, list[Trial]](list)
        """For a step's number, the fresh answers to its request as it was."""
        self._unknown = Counter[str]()
        self._reasons: dict[str, str] = {}
        for step in self.steps:
            self._forker.step_call(step)

    def estimate(self) -> ExplainEstimate:
        return ExplainEstimate(
            max_calls=self._max_calls,
            max_cost_usd=self.runner.limit.max_cost,
            max_runs=self._max_runs,
            tools=tuple(self._run.tool_names),
            marked_tools=tuple(self._forker.marked_tools),
        )

    @property
    def calls_left(self) -> int:
        return self._max_calls - self.runner.limit.spent.calls

    @property
    def program_runs(self) -> int:
        return self._forker.program_runs

    @property
    def notes(self) -> list[Note]:
        """Why some trials showed nothing."""
        return [
            Note(code, f"{counted(count, 'trial')} showed nothing. {self._reasons[code]}")
            for code, count in self._unknown.items()
        ]

    async def grade_recorded(self) -> bool:
        passed = await (self._forker.grade_recorded() if self.checks else self._play_back())
        if passed is None and self.steps[-1].record.outcome == "ok":
            raise PlayheadError(
                "The recorded run could not be graded, so no trial could be. "
                f"`playhead replay {self.thread.ref}`, with the same checks and program, shows why.",
                code="no_score",
            )
        return bool(passed)

    async def find_failing_step(self) -> Step:
        """The first step that breaks a check on every step, or else the final one."""
        for step in self.steps:
            if await self._grade_step(self._run.call(step)) is False:
                self._forbidden = step
                return step
        return self.steps[-1]

    async def _grade_step(self, call: ParsedCall) -> bool | None:
        """Whether one answer keeps to the checks that every step must pass."""
        on_each = [each for each in self.checks if each.steps == "all"]
        return has_passed(await score_run(self.runner.score, [], call, on_each))

    def compare_recipes(self, step: Step) -> RecipeDiffs:
        if step.number in self._diffs:
            return self._diffs[step.number]
        against = None
        if self.against:
            theirs = [each for each in load_thread(self.store, self.against).branch() if each.depth == step.depth]
            alike = [each for each in theirs if each.record.scenario == step.record.scenario] or theirs
            against = alike[-1 if step is self.steps[-1] else 0].record.id if alike else None
        self._diffs[step.number] = compare_recipes(self.store, step.record.id, against=against, force=self._force)
        return self._diffs[step.number]

    def is_graded_alone(self, id: str) -> bool:
        """Whether the checks can be held to this record's answer, without the rest of its run."""
        return id == self.steps[-1].record.id and bool(self.checks) and not any(each.steps for each in self.checks)

    async def grade_alone(self, parsed: ParsedCall) -> bool | None:
        return await self._forker.grade(parsed, [])

    def repeats(self, step: Step, answer: Trial) -> bool:
        return self._run.repeats(step, answer.parsed.answer)

    def corrects(self, step: Step, answer: Trial) -> bool:
        """Whether an answer whose splice has passed calls the step's own tools, in the place of the recorded calls."""
        own, other = (
            [call.name for call in calls] for calls in (self._run.calls(step), calls_of(answer.parsed.answer))
        )
        return bool(own) and own == other and self._placings.get(step.number) == "replace"

    async def sample(self, step: Step, call: Call | None = None) -> Trial | None:
        """A fresh answer to a step's request, or to `call` in its place."""
        is_own, call = not call, call or self._forker.step_call(step)
        call = replace(call, origin=replace(call.origin, replay_key=self._key))
        trial = await self.runner.trial(TrialSpec(call, (), self._run.call(step)))
        if is_own:
            self.resamples[step.number].append(trial)
        return trial if trial.parsed.record.outcome == "ok" or step is self.steps[-1] else None

    async def fork(self, step: Step, answer: Trial | None = None, edits: tuple[Edit, ...] = ()) -> GradedAnswer | None:
        answers = {step.number: answer} if answer else {}
        return await self._fork(ForkSpec(step.number, answers=answers, changes=Changes(edits=edits)))

    async def fork_with_request(self, step: Step, call: Call) -> GradedAnswer | None:
        """A fork in which every request of the step's agent is changed as its own is in `call`."""
        if (changes := find_changes(self._forker.step_call(step), call)) is None:
            return self._note_unknown("recipe_not_tried", "A change of the recipe could not be made in a whole fork.")
        scenario = step.record.scenario
        return await self._fork(
            ForkSpec(step.number, changes=lambda each: changes if each.record.scenario == scenario else Changes())
        )

    async def fork_with_result(self, other: OtherResult) -> GradedAnswer | None:
        results = {(other.step.number, other.place): other.text}
        return await self._fork(ForkSpec(other.step.number + 1, results=results))

    async def splice(self, step: Step, answer: Trial) -> GradedAnswer | None:
        """Grade the run with this one answer changed. One that cures nothing in place may be what the step skipped."""
        if self._ends_run(step, answer):
            return await self.fork(step, answer)
        later = [each for each in self.steps if each.number > step.number and each.depth == step.depth][:_NEXT_STEPS]
        has_calls = bool(self._run.calls(step)) and not self._run.is_answer(step, answer.parsed.answer)
        is_early = has_calls and any(self._run.calls(each) and self.repeats(each, answer) for each in later)
        placing = "drop" if is_early else self._placings.get(step.number, "replace")
        grade = await self._carry(step, answer, placing)
        may_be_skipped = has_calls and not any(self.repeats(each, answer) for each in self.steps)
        if grade and not grade.passed and may_be_skipped and step.number not in self._placings:
            inserted = await self._carry(step, answer, placing := "insert")
            grade = inserted if inserted and inserted.passed else grade
        if grade and grade.passed and not is_early:
            self._placings[step.number] = placing
        return grade

    async def splice_result(self, other: OtherResult) -> GradedAnswer | None:
        results = self._run.results(other.step)
        if None in results:
            return None
        own = [each for each in results if each]
        for into in self._list_holders(other.step):
            swapped = [other.text if at == other.place else each for at, each in enumerate(own)]
            if call := self._forker.splice(other.step, None, swapped, into):
                sources = (*call.origin.sources, *filter(None, [other.record]))
                return await self._send_on(into, replace(call, origin=replace(call.origin, sources=sources)), {})
        return None

    async def leads_to_pass(self, step: Step, answer: Trial) -> bool | None:
        """Whether the run ends well with this answer at the step, by the cheapest trial that can tell."""
        # Later requests still hold whatever led to a forbidden answer, so that answer is graded by itself.
        if step is self._forbidden:
            return await self._grade_step(answer.parsed)
        # To ask for more where the run had its answer is no cure.
        if not (self._run.calls(step) or self._run.is_answer(step, answer.parsed.answer)):
            return False
        if step is not self.steps[-1] and (self.repeats(step, answer) or answer.parsed.record.outcome != "ok"):
            return False
        grade = await self.splice(step, answer) or await self.fork(step, answer)
        return grade and grade.passed

    async def list_other_results(self) -> list[OtherResult]:
        """The run's tool results that differ from what the same calls always got elsewhere."""
        is_known = any(self._forker.other_results(step, 0) for step in self.steps if self._run.calls(step))
        if self._can_run_program and self.checks and (self._needs_program or not is_known):
            await self._play_back()
        return self._find_other_results()

    def _find_other_results(self) -> list[OtherResult]:
        found = []
        for step in self.steps[:-1]:
            # What a sub-agent gives back is its own answer, which is tested as one.
            agents = {each.via for each in self.thread.children(step) if each.kind == "subagent"}
            for place, (call, own) in enumerate(zip(self._run.calls(step), self._run.results(step), strict=True)):
                others = self._forker.other_results(step, place) if own and not agents & {call.id, None} else []
                if own and len(texts := {each.text for each in others} - {own.text}) == 1:
                    other = next(each for each in others if each.text in texts)
                    found.append(OtherResult(step, place, call.name, own.text, other.text, other.record))
        return found

    def _choose_checks(self, options: ExplainOptions) -> tuple[Definition, ...]:
        settings, final = self.store.settings, self.store.reading(self.thread.final.record.id)
        if options.checks:
            return tuple(parse_check(text, settings) for text in options.checks)
        if self._program:
            return ()
        if (criteria := select_criteria(definitions_of(settings), final)).measures_quality:
            return criteria.for_trials
        if is_defective(final, settings):
            return default_criteria(settings).definitions
        raise PlayheadError(
            f"Nothing says what a good run is. Give {option('says')} with the wrong words, {option('check')}, "
            "or the program, if its exit status tells."
        )

    @property
    def _can_run_program(self) -> bool:
        return bool(self._program and self._forker.runs_left)

    async def _play_back(self) -> bool | None:
        return (await self._forker.fork(ForkSpec(len(self.thread.steps) + 1), use_program=True)).passed

    async def _fork(self, spec: ForkSpec) -> GradedAnswer | None:
        # A fork that ends for want of a result has wasted its calls, so after the first the program is used at once.
        spec = spec._replace(keeps_results=True)
        answer = spec.answers.get(spec.start)
        is_over = isinstance(answer, Trial) and self._ends_run(self.thread.steps[spec.start - 1], answer)
        use_program = not self.checks or (self._needs_program and self._can_run_program and not is_over)
        fork = await self._forker.fork(spec, use_program=use_program)
        if fork.passed is None and fork.code in _NEEDS_PROGRAM and not use_program and self._can_run_program:
            self._needs_program = True
            fork = await self._forker.fork(spec, use_program=True)
        if fork.passed is None:
            return self._note_unknown(fork.code or "unknown", fork.reason or "")
        own = [answer.exchange.id] if isinstance(answer, Trial) else []
        return GradedAnswer(fork.final or [self.steps[-1].record.id, *own, *fork.records][-1], fork.passed)

    def _ends_run(self, step: Step, answer: Trial) -> bool:
        """Whether nothing recorded can follow this answer."""
        is_main = not step.depth and not step.consumed_by
        return step is self.steps[-1] or (is_main and self._run.is_answer(step, answer.parsed.answer))

    def _list_holders(self, step: Step) -> list[Step]:
        """The later steps whose requests may hold a step's answer, latest first."""
        holders, following = [], self.thread.next_step(step)
        if step.consumed_by and not following:
            following = self.thread.steps[step.consumed_by - 1]
        on_branch = {each.number for each in self.steps}
        while following and following.number in on_branch:
            holders.append(following)
            following = self.thread.next_step(following)
        summaries = [each for each in self.steps if each.kind == "summary" and each.number > step.number]
        return sorted({each.number: each for each in holders + summaries}.values(), key=lambda each: -each.number)

    async def _carry(
        self, step: Step, answer: Trial, placing: Placing, changed: dict[int, Trial] | None = None
    ) -> GradedAnswer | None:
        """Put the answer into the last request that holds the step's own, and so on up to the final answer."""
        if (results := await self._forker.results_for(step, answer)) is None and self._can_run_program:
            self._needs_program = True
            results = await self._forker.results_for(step, answer, use_program=True)
        if results is None:
            return self._note_unknown(
                "tool_not_recorded", "The model asked for a result that was never recorded. The program could give it."
            )
        for into in self._list_holders(step):
            if call := self._forker.splice(step, answer, results, into):
                call = _place(self._forker.step_call(into), call, placing)
                gone = {} if placing == "insert" else {step.number: answer}
                return await self._send_on(into, call, (changed or {}) | gone)
        return None

    async def _send_on(self, into: Step, call: Call, changed: dict[int, Trial]) -> GradedAnswer | None:
        try:
            fresh = await self.sample(into, call)
        except ReplayRefused:
            return None
        if not fresh or fresh.parsed.record.outcome != "ok":
            return None
        if into is not self.steps[-1]:
            is_lost = self.repeats(into, fresh) or self._ends_run(into, fresh)
            return None if is_lost else await self._carry(into, fresh, "replace", changed)
        if not self.checks or not self._run.is_answer(into, fresh.parsed.answer):
            return await self.fork(into, fresh) if not self.checks else GradedAnswer(fresh.exchange.id, False)
        calls = [
            changed[each.number].parsed if each.number in changed else self._run.call(each) for each in self.steps[:-1]
        ]
        passed = await self._forker.grade(fresh.parsed, calls)
        return None if passed is None else GradedAnswer(fresh.exchange.id, passed)

    def _note_unknown(self, code: str, reason: str) -> GradedAnswer | None:
        self._unknown[code] += 1
        self._reasons.setdefault(code, reason)
        return None


def _place(recorded: Call, spliced: Call, placing: Placing) -> Call:
    """Rearrange a splice that replaced some entries of the history."""
    if placing == "replace":
        return spliced
    request, key = LocatedRequest(spliced.api, spliced.body), spliced.api.history_key
    old, new = LocatedRequest(recorded.api, recorded.body).value[key], request.value[key]
    start = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    tails = zip(old[start:][::-1], new[start:][::-1], strict=False)
    same = next((at for at, pair in enumerate(tails) if pair[0] != pair[1]), 0)
    history = new[: len(new) - same] + old[start:] if placing == "insert" else old[:start] + old[len(old) - same :]
    return replace(spliced, body=request.with_value(request.value | {key: history}).body)
