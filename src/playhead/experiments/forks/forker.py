"""Forks of one thread, as trials of an experiment's runner, and the cheaper trials that stand in for them."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from playhead.errors import ReplayRefused, ToolNotRecorded
from playhead.evaluators import Definition
from playhead.experiments.cost import Stopped, TrialSpec
from playhead.experiments.forks.live import plan_step
from playhead.experiments.forks.program import ForkGateway, Matcher, run_program
from playhead.experiments.forks.recorded import RecordedRun, Result, calls_of, key_of
from playhead.experiments.forks.results import Fork
from playhead.experiments.forks.rewriting import Turn, rewrite, subagent_result, turn_of
from playhead.experiments.forks.spec import ForkSpec, Program, Unknowable
from playhead.experiments.forks.tool_results import ResultFinder
from playhead.experiments.forks.walk import Walk
from playhead.experiments.request import Changes
from playhead.experiments.runner import PARALLEL_CALLS, Trial, TrialRunner, is_unreachable
from playhead.gateway import Call
from playhead.record import Evaluation
from playhead.scoring.runs import has_passed, score_run
from playhead.spans import ToolSpan
from playhead.store.store import Store
from playhead.threads.thread import Step, Thread
from playhead.wire import APIS
from playhead.wire.failures import describe_failure
from playhead.wire.json_values import dump
from playhead.wire.parse import ParsedCall, read_answer_text

_NO_CHANGES = Changes()


class Forker:
    """Its coroutines raise what `TrialRunner.trial` does. The program runs at most `max_runs` times, one at a time."""

    def __init__(
        self,
        store: Store,
        thread: Thread,
        runner: TrialRunner,
        definitions: Sequence[Definition],
        program: Program | None = None,
        max_runs: int = 0,
        key: str | None = None,
        force: bool = False,
    ) -> None:
        self.run, self.program_runs = RecordedRun(store, thread), 0
        self._store, self._runner, self._definitions = store, runner, definitions
        self._program, self._max_runs, self._key, self._force = program, max_runs, key, force
        self._finder = ResultFinder(self.run, store)
        self._one_at_a_time, self._under_way = asyncio.Lock(), asyncio.Semaphore(PARALLEL_CALLS)

    @property
    def runs_left(self) -> int:
        return self._max_runs - self.program_runs if self._program else 0

    @property
    def marked_tools(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(span.name for span in self._spans if span.marked))

    def step_call(self, step: Step, changes: Changes = _NO_CHANGES) -> Call:
        """The call that sends one step's request again."""
        return plan_step(self.run, step, changes, key=self._key, force=self._force)

    def trial_specs(self, spec: ForkSpec, use_program: bool = False) -> list[TrialSpec]:
        """What a fork takes if it goes as the recorded run did. Raises `ReplayRefused` for a step that is unsafe."""
        specs = [self._size(step, spec, use_program=use_program) for step in self.live(spec)]
        return [*specs, TrialSpec(None, self._definitions, self.run.call(self.run.thread.final))]

    def live(self, spec: ForkSpec) -> list[Step]:
        """The recorded steps that a fork sends again."""
        return [each for each in self.run.steps_from(spec.start) if each.number not in spec.answers]

    async def fork(self, spec: ForkSpec, use_program: bool = False) -> Fork:
        if use_program:
            return await self._fork_program(spec)
        walk = Walk(self.run, self._finder, spec, partial(self._send, spec))
        async with self._under_way:
            try:
                ending: Turn | Unknowable = await walk.finish()
            except Unknowable as unknown:
                ending = unknown
            fork = Fork(passed=None, records=tuple(walk.live), borrowed=tuple(walk.borrowed))
            return await self._conclude(fork, spec, walk.answers, ending)

    async def results_for(self, step: Step, answer: Trial, use_program: bool = False) -> list[Result] | None:
        """The results of another answer's tool calls, with no call to a model. None if one is not known."""
        calls, finder = calls_of(answer.parsed.answer), self._finder
        results, used = [], set[tuple[int, int]]()
        for call in calls:
            try:
                own = finder.find_own(call, step.number, used)
                used |= {(own.step.number, own.at)} if own else set()
                found = (own and own.result) or finder.find_seen(call)
                results.append(found or ((other := finder.borrow(call)) and other.result))
            except Unknowable:
                results.append(None)
        if None in results and use_program:
            spec = ForkSpec(step.number, {step.number: answer})
            gateway, _ = await self._run_program(spec, may_go_live=False)
            results = [[None, *gateway.results[key_of(call)]][-1] for call in calls]
        return None if None in results else list(filter(None, results))

    def other_results(self, step: Step, index: int) -> list[Result]:
        """What one of a step's calls got when the program ran again, and in the user's other threads."""
        call = self.run.calls(step)[index]
        others = (each.result for each in self._finder.list_others(call))
        return [*self._finder.seen[key_of(call)], *filter(None, others)]

    def splice(self, step: Step, answer: Trial | None, results: Sequence[Result | str], into: Step) -> Call | None:
        """A later step's request with one step swapped and all else as recorded. None if that would not show in it."""
        run = self.run
        turn = turn_of(run, step, answer)
        turn = turn._replace(results=[Result(each) if isinstance(each, str) else each for each in results])
        sources = [turn.parsed.record.id, *(each.record for each in turn.results if each and each.record)]
        try:
            if step.consumed_by and step.depth and run.line_to(step)[0].kind == "subagent":
                step, turn = self._lift(step, turn)
            body = rewrite(run, into, {step.number: [turn]})
            request = run.request(into)
            if not run.find(step, request) and body == request.body | {request.api.history_key: request.items}:
                return None
        except Unknowable:
            return None
        return plan_step(run, into, _NO_CHANGES, dump(body), sources, key=self._key, force=self._force)

    async def grade(self, final: ParsedCall, steps: Sequence[ParsedCall] | None = None) -> bool | None:
        """Whether a run with this final answer passes. Its `steps` are by default the recorded ones before that."""
        steps = self._read_played(ForkSpec(self.run.thread.final.number)) if steps is None else steps
        return has_passed(await score_run(self._runner.score, steps, final, self._definitions))

    async def grade_recorded(self) -> bool | None:
        final = self.run.call(self.run.thread.final)
        return await self.grade(final) if final.record.outcome == "ok" else False

    def _lift(self, last: Step, turn: Turn) -> tuple[Step, Turn]:
        """A sub-agent's last answer, as the result of the call that started it."""
        run = self.run
        parent = run.thread.parent(run.line_to(last)[0])
        for at in range(len(run.calls(parent))) if parent and run.is_answer(last, turn.answer) else ():
            assert parent
            if any(line[-1] is last for line in run.subagents(parent, at)):
                results = list(run.results(parent))
                results[at] = subagent_result(run, last, results[at], turn.answer)
                return parent, turn_of(run, parent)._replace(results=results)
        raise Unknowable("The sub-agent's answer is no tool's result.")

    async def _send(
        self, spec: ForkSpec, run: RecordedRun, step: Step, body: bytes | None, sources: Iterable[str]
    ) -> Trial:
        changes = spec.changes_for(step if run is self.run else self.run.thread.final)
        changes = changes if run is self.run else replace(changes, template=None)
        call = plan_step(run, step, changes, body, sources, key=self._key, force=self._force)
        return await self._runner.trial(TrialSpec(call, (), run.call(step)))

    async def _fork_program(self, spec: ForkSpec) -> Fork:
        gateway, status = await self._run_program(spec, may_go_live=True)
        fork = Fork(passed=None, records=tuple(gateway.live), exit_code=status)
        try:
            ending: Turn | Unknowable = self._read_ending(gateway, status)
        except Unknowable as unknown:
            ending = unknown
        if self._definitions or isinstance(ending, Unknowable):
            return await self._conclude(fork, spec, gateway.answers, ending)
        return replace(_with_answer(fork, ending), passed=status == 0)

    def _read_ending(self, gateway: ForkGateway, status: int | None) -> Turn:
        try:
            gateway.require_tool_results()
        except ToolNotRecorded as miss:
            raise Unknowable(str(miss), miss.code) from None
        if gateway.failure:
            raise gateway.failure
        gateway.require_faithful()
        if (final := gateway.final) is None:
            raise Unknowable(f"The program ended with status {status}, and asked for no answer.", "diverged")
        for record in (final.parsed.record, *(each.record for each in gateway.answers[-1:])):
            if is_unreachable(record) or (record.outcome != "ok" and self._definitions):
                raise Unknowable(f"A call failed: {describe_failure(record)}.", "step_failed")
        has_ended = self.run.is_answer(self.run.thread.final, final.answer) and not (status and gateway.is_short)
        if self._definitions and not has_ended:
            raise Unknowable(f"The program ended with status {status} before it had a final answer.", "unfinished")
        return final

    async def _run_program(self, spec: ForkSpec, *, may_go_live: bool) -> tuple[ForkGateway, int | None]:
        runner, program = self._runner, self._program
        if program is None:
            raise ReplayRefused("There is no program to run. Give its command after --.")
        async with self._one_at_a_time:
            if runner.stopping:
                raise Stopped("The experiment was stopped.")
            if not self.runs_left:
                raise Stopped("The program has run as often as the estimate allows.", code="run_cap")
            # Its tools would run for nothing if a cap ended it halfway.
            if may_go_live and (refusal := runner.plan([self.trial_specs(spec, use_program=True)]).refusal):
                raise refusal
            self.program_runs += 1
            settings = program.adjust(self._store.settings)
            gateway = ForkGateway(
                settings, runner, self.run, self._matcher, spec, key=self._key, may_go_live=may_go_live
            )
            gateway.recorded_tools = self._spans
            gateway.begin(None)
            # A program that is cut off once its tools have answered would only print that its next call failed.
            status = await run_program(program, gateway, lambda: runner.stopping, is_quiet=not may_go_live)
        if gateway.stopped or runner.stopping:
            raise gateway.stopped or Stopped("The experiment was stopped.")
        if gateway.failure and not isinstance(gateway.failure, Unknowable):
            raise gateway.failure
        if not (gateway.tools and gateway.tools.misses):
            for key, results in gateway.results.items():
                self._finder.seen[key] += results
        return gateway, status

    def _size(self, step: Step, spec: ForkSpec, *, use_program: bool) -> TrialSpec:
        changes, exchange = replace(spec.changes_for(step), tentative=True), self.run.exchange(step)
        if use_program and not changes.model:
            # The program sends its own request, with its own key.
            api = APIS[exchange.api]
            call = Call(api=api, provider=exchange.provider, path=exchange.path, headers=(), body=exchange.request)
        else:
            call = self.step_call(step, changes)
        return TrialSpec(call, (), self.run.call(step))

    async def _conclude(
        self, fork: Fork, spec: ForkSpec, answers: Sequence[ParsedCall], ending: Turn | Unknowable
    ) -> Fork:
        steps = [*self._read_played(spec), *answers]
        if isinstance(ending, Unknowable):
            # A forbidden call fails a fork however it would have ended.
            scores = await score_run(self._runner.score, steps, None, self._definitions)
            if ending.code != "diverged" and has_passed(scores) is False:
                return replace(fork, passed=False, scores=scores.scores)
            return replace(fork, code=ending.code, reason=str(ending))
        scores = await score_run(self._runner.score, steps, ending.parsed, self._definitions)
        fork = replace(_with_answer(fork, ending), passed=has_passed(scores), scores=scores.scores)
        return fork if fork.passed is not None else replace(fork, code="no_score", reason=_explain_unscored(scores))

    def _read_played(self, spec: ForkSpec) -> list[ParsedCall]:
        if not any(each.steps for each in self._definitions):
            return []
        return [self.run.call(step) for step in self.run.steps if spec.is_played(step)]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.run)

    @cached_property
    def _spans(self) -> list[ToolSpan]:
        return self._store.spans([step.record.id for step in self.run.thread.steps])


def _with_answer(fork: Fork, final: Turn) -> Fork:
    return replace(
        fork, final=final.parsed.record.id if final.is_stored else None, answer=read_answer_text(final.answer)
    )


def _explain_unscored(evaluation: Evaluation) -> str:
    reasons = (f"{score.name}: {score.reason}" for score in evaluation.scores if score.passed is None)
    return next(reasons, "No check applies to its final answer.")
