"""Judge a change by final answers: fork each sampled thread under both recipes, at the first step that it touches."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from playhead.evaluators import Definition
from playhead.experiments.cost import TrialSpec
from playhead.experiments.forks.forker import Forker
from playhead.experiments.forks.recorded import calls_of
from playhead.experiments.forks.spec import ForkSpec
from playhead.experiments.impact.checkpoint import Checkpoint, ForkTrace
from playhead.experiments.impact.pairs import PairReplayer, ReplayedPair, ReplayOutcome, summarize_replay
from playhead.experiments.impact.requests import RequestPlanner, SampledRecord, ScenarioSample
from playhead.experiments.impact.sampling import Stratum, find_finals
from playhead.experiments.replay_keys import digest
from playhead.experiments.request import Changes
from playhead.experiments.runner import TrialRunner
from playhead.filters import Filter, Term
from playhead.scoring.runs import score_run
from playhead.store.store import Store
from playhead.threads.thread import Thread, load_thread
from playhead.wire.parse import ParsedCall

_RECIPE_FIELDS = ("scenario", "prompt", "version", "model", "provider")
"""Terms on these also say which steps of a thread get the change, so that one agent of several can be changed."""
_NOTHING = Changes()
_THREADS_LOOKED_AT = 10
"""For each scenario, to find what goes on from its answers."""


class ForkedThread(NamedTuple):
    """A sampled thread, and its fork under the old and the new recipe."""

    thread: Thread
    arms: tuple[ForkSpec, ForkSpec]


class ThreadPlanner(RequestPlanner):
    """Its candidates are final answers. A subject's calls are those of the first step that the change touches."""

    def __init__(
        self, store: Store, changes: Changes, strata: Sequence[Stratum], filter: Filter, *, sample: int, force: bool
    ) -> None:
        self._filter = filter
        self.forks: dict[str, ForkedThread] = {}
        """By the id of the final answer."""
        super().__init__(store, changes, strata, sample=sample, force=force)

    def select(self, filter: str, scenario: str) -> tuple[list[str], int]:
        sampled = {final.id for final in find_finals(self._store, self._filter)[0]}
        ids = [id for id in super().select(filter, scenario)[0] if id in sampled]
        return ids, len(ids)

    def _list_changeable(self, candidate: ParsedCall) -> list[ParsedCall]:
        return list(self._read_changeable(load_thread(self._store, candidate.record.id)).values())

    def _read_changeable(self, thread: Thread) -> dict[int, ParsedCall]:
        terms = [term for term in self._filter.terms if term.field in _RECIPE_FIELDS]
        wanted = Filter((Term("thread", "=", thread.final.record.id), *terms))
        ids = {record.id for record in self._store.find(wanted, summary=True)}
        steps = [step for step in thread.branch() if step.record.id in ids]
        return {step.number: self._histories.read_whole(self._store.reading(step.record.id))[0] for step in steps}

    def _subject(self, parsed: ParsedCall) -> SampledRecord | None:
        thread = load_thread(self._store, parsed.record.id)
        steps = self._read_changeable(thread)
        changes = {number: self._choose_changes(step.record) for number, step in steps.items()}
        touched = [number for number in steps if changes[number] != _NOTHING or self.is_same]
        if not touched:
            return None
        # Each is planned, so that a step which cannot be replayed is known before anything is paid for.
        first, *_ = [self._plan_arms(steps[number], changes[number]) for number in touched]
        stand_in = Changes(model=self._changes.model)
        stood_in = {number: stand_in for number, step in steps.items() if step.record.id in self.substituted}
        old = ForkSpec(touched[0], changes=lambda step: stood_in.get(step.number, _NOTHING))
        new = ForkSpec(touched[0], changes=lambda step: changes.get(step.number, _NOTHING))
        self.forks[parsed.record.id] = ForkedThread(thread, (old, new))
        return first._replace(parsed=parsed)


class _ForkedRun(NamedTuple):
    steps: list[ParsedCall]
    """Those that were played back, and then the live ones."""
    final: ParsedCall | None


class ForkReplayer(PairReplayer):
    """Makes pairs of forks. Tools are answered from recorded results, so the program never runs."""

    def __init__(
        self,
        runner: TrialRunner,
        store: Store,
        checkpoint: Checkpoint,
        finding_id: str,
        definitions: Sequence[Definition],
        judge: Definition | None,
        *,
        planner: ThreadPlanner,
        force: bool,
    ) -> None:
        super().__init__(runner, store, checkpoint, finding_id, definitions, judge)
        self._planner, self._force = planner, force
        self._forkers: dict[str, Forker] = {}
        self._counted: set[str] = set()
        self._runs: dict[str, _ForkedRun] = {}
        """The forks whose pair is being scored, by the id of the call that stands for each."""

    def recover(self, subject: SampledRecord, repeats: int) -> None:
        keys = {key for repeat in range(repeats) for key in self._name_arms(subject, repeat)}
        self._counted |= keys & self._checkpoint.forks.keys()
        self.recovered = len(self._counted)

    def list_trials(self, subject: SampledRecord, repeat: int) -> list[TrialSpec]:
        trials = []
        for key, spec in self._name_arms(subject, repeat).items():
            if key not in self._checkpoint.forks:
                trials += self._get_forker(subject).trial_specs(spec)
                trials.append(TrialSpec(None, self._definitions, subject.parsed))
        return trials + [TrialSpec(None, [self._judge], subject.parsed)] * 2 if self._judge and trials else trials

    async def pair(self, subject: SampledRecord, repeat: int, *, new_first: bool) -> ReplayedPair:
        pair = await super().pair(subject, repeat, new_first=new_first)
        for side in (pair.old, pair.new):
            self._runs.pop(side.id, None)
        is_open = pair.old.is_unfinished or pair.new.is_unfinished
        return pair._replace(unscored=pair.unscored or (is_open and not pair.scores))

    def _name_arms(self, subject: SampledRecord, repeat: int) -> dict[str, ForkSpec]:
        id = subject.parsed.record.id
        keys = [digest(id, call.origin.replay_key) for call in self._calls(subject, repeat)]
        return dict(zip(keys, self._planner.forks[id].arms, strict=True))

    def _get_forker(self, subject: SampledRecord) -> Forker:
        id = subject.parsed.record.id
        if id not in self._forkers:
            thread, key = self._planner.forks[id].thread, f"impact:{self._finding_id}:fork"
            self._forkers[id] = Forker(self._store, thread, self._runner, (), key=key, force=self._force)
        return self._forkers[id]

    def _start_arms(self, subject: SampledRecord, repeat: int) -> list[Awaitable[tuple[ParsedCall, ReplayOutcome]]]:
        return [self._fork(subject, key, spec) for key, spec in self._name_arms(subject, repeat).items()]

    async def _fork(self, subject: SampledRecord, key: str, spec: ForkSpec) -> tuple[ParsedCall, ReplayOutcome]:
        forker = self._get_forker(subject)
        if not (trace := self._checkpoint.forks.get(key)):
            fork = await forker.fork(spec)
            self._checkpoint.note(key, trace := ForkTrace(fork.records, fork.final))
        live = await asyncio.to_thread(lambda: [self._store.reading(id) for id in trace.records])
        final = next((call for call in live if call.record.id == trace.final), None)
        last = final or (live[-1] if live else subject.parsed)
        played = [forker.run.call(step) for step in forker.run.steps if step.number < spec.start]
        replaced = [forker.run.call(step) for step in forker.run.steps if step.number >= spec.start]
        self._runs[last.record.id] = _ForkedRun([*played, *live], final)
        outcome = summarize_replay(last, [call.record for call in live], subject.parsed.record)
        costs = [call.record.cost.usd for call in live if call.record.outcome == "ok"]
        return last, outcome._replace(
            cost_usd=None if None in costs else sum(filter(None, costs), Decimal()),
            latency_ms=sum(call.record.timing.latency_ms or 0 for call in live),
            same_tools=_name_tools(live) == _name_tools(replaced),
            calls_tools=bool(_name_tools([*live, *replaced])),
            adapted=tuple({change for call in live for change in call.record.execution.dropped}),
            is_unfinished=not (final or outcome.error),
        )

    async def _compare(self, judge: Definition, old: ParsedCall, new: ParsedCall) -> tuple[float, float] | None:
        if any(each.record.outcome == "ok" and not self._runs[each.record.id].final for each in (old, new)):
            return None
        return await super()._compare(judge, old, new)

    async def _score(self, definition: Definition, parsed: ParsedCall, name: str) -> float | None:
        run = self._runs.get(parsed.record.id)
        if definition is self._judge or parsed.record.outcome != "ok" or (run and run.final and not definition.steps):
            return await super()._score(definition, parsed, name)
        return run and (await score_run(self._runner.score, run.steps, run.final, [definition])).reliability_score


def list_downstream(store: Store, groups: Sequence[ScenarioSample]) -> Iterator[str]:
    """The scenarios of the steps that go on from the answers of sampled records, or are given them."""
    for subject in (subject for group in groups for subject in group.subjects[:_THREADS_LOOKED_AT]):
        thread = load_thread(store, subject.parsed.record.id)
        step = thread.find_step(subject.parsed.record.id)
        reached = {step.number}
        for each in thread.steps[step.number - 1 :]:
            if each.parent in reached and each.kind not in ("retry", "regenerates", "guardrail"):
                reached.add(each.number)
            if each.number in reached:
                reached.add(each.consumed_by or each.number)
                yield each.record.scenario or ""


def _name_tools(steps: Sequence[ParsedCall]) -> set[str]:
    return {call.name for step in steps for call in calls_of(step.answer)}
