"""What a change would do to real traffic, scenario by scenario."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from playhead.errors import PlayheadError, ReplayRefused
from playhead.evaluators import Definition, definitions_of, parse_check
from playhead.experiments.cost import Spend, SpendLimit
from playhead.experiments.findings import Findings
from playhead.experiments.impact.checkpoint import Checkpoint, SamplePlan
from playhead.experiments.impact.pairs import PairReplayer, ReplayedPair, pairwise_judge
from playhead.experiments.impact.requests import RequestPlanner, SampledRecord, ScenarioSample
from playhead.experiments.impact.results import Impact, ImpactEstimate
from playhead.experiments.impact.sampling import NEWEST, default_sample, draw
from playhead.experiments.impact.verdict import Assessment, conclusion, explain_failure, ranked, sampling_notes
from playhead.experiments.intervals import LOOKS, MARGIN, confidence_for
from playhead.experiments.replay_keys import digest
from playhead.experiments.request import Changes, changes_of
from playhead.experiments.results import Status
from playhead.experiments.runner import PARALLEL_CALLS, Stopped, TrialRunner, run
from playhead.filters import parse_filter
from playhead.progress import Progress
from playhead.prompts.template import Template
from playhead.store.store import Store, store_or_default
from playhead.text import short_id
from playhead.wire.provenance import caveat

_Turn = tuple[ScenarioSample, SampledRecord, int, bool]
"""A record, which of its repeats this is, and whether the new recipe goes first."""


class Rounds:
    """Scenarios take turns, so a run that is cut short has spread evenly. `stopped` then says why it was."""

    def __init__(
        self,
        lab: TrialRunner,
        replayer: PairReplayer,
        groups: Sequence[ScenarioSample],
        *,
        confidence: float,
        margin: float,
    ) -> None:
        self._lab, self._replayer, self._confidence, self._margin = lab, replayer, confidence, margin
        self._pairs: dict[ScenarioSample, list[ReplayedPair]] = {group: [] for group in groups}
        self.planned = sum(len(group.subjects) for group in groups)
        self.stopped: str | None = None

    @property
    def done(self) -> int:
        """How many of the `planned` pairs are made. The plan grows when a scenario needs repeats."""
        return sum(map(len, self._pairs.values()))

    def likely_spend(self, repeats: int) -> Spend:
        turns = _turns(list(self._pairs), range(repeats))
        return sum((self._replayer.likely_spend(subject, repeat) for _, subject, repeat, _ in turns), Spend())

    def assessments(self) -> dict[ScenarioSample, Assessment]:
        return {
            group: Assessment(group, list(pairs), confidence=self._confidence, margin=self._margin)
            for group, pairs in self._pairs.items()
        }

    async def play(self, after_pair: Callable[[], None]) -> None:
        groups = list(self._pairs)
        for start, end in zip((0, *LOOKS), LOOKS, strict=False):
            if start:
                assessments = self.assessments()
                groups = [group for group in groups if assessments[group].is_worth_repeating]
            turns = list(_turns(groups, range(start, end)))
            self.planned, queue = self.done + len(turns), iter(turns)
            await self._lab.together(self._work(queue, after_pair) for _ in range(PARALLEL_CALLS // 2))
            if self.stopped:
                return

    async def _work(self, queue: Iterator[_Turn], after_pair: Callable[[], None]) -> None:
        for group, subject, repeat, new_first in queue:
            try:
                pair = await self._replayer.pair(subject, repeat, new_first=new_first)
            except Stopped as stop:
                self.stopped = self.stopped or str(stop)
            else:
                self._pairs[group].append(pair)
                after_pair()
            if self.stopped:
                return


def _turns(groups: Sequence[ScenarioSample], repeats: range) -> Iterator[_Turn]:
    for repeat in repeats:
        for number, row in enumerate(zip_longest(*(group.subjects for group in groups))):
            for group, subject in zip(groups, row, strict=True):
                if subject:
                    # The second of two like requests may find the provider's cache warm.
                    yield group, subject, repeat, (number + repeat) % 2 == 1


MAX_CALLS = 2000
_UPDATE_EVERY_S = 1.0


@dataclass(frozen=True)
class ImpactOptions:
    """What was asked, once the arguments have been checked."""

    filter: str | Sequence[str]
    changes: Changes
    definitions: tuple[Definition, ...]
    judge: Definition | None
    sample: int
    seed: int
    margin: float
    strict: bool
    force: bool

    @property
    def evaluators(self) -> list[Definition]:
        return [*self.definitions, self.judge] if self.judge else list(self.definitions)

    @property
    def filter_text(self) -> str:
        return self.filter if isinstance(self.filter, str) else shlex.join(self.filter)

    @property
    def identity(self) -> str:
        """Equal for commands that draw the same records and ask the same of them."""
        versions = [each.version for each in self.evaluators]
        return digest(self.filter_text, self.changes.identity, versions, self.sample, self.seed)


class ImpactRun:
    """One finding, from its plan to its result."""

    def __init__(
        self,
        store: Store,
        question: ImpactOptions,
        allowance: SpendLimit,
        *,
        fresh: bool,
        on_update: Callable[[Impact], None] | None,
    ) -> None:
        self._store, self._question, self._allowance, self._on_update = store, question, allowance, on_update
        self._findings = Findings(store.settings)
        self._journal = Checkpoint(store.settings.store_path, question.identity)
        unfinished = None if fresh else self._journal.resume()
        self._plan, self._is_new = unfinished or self._new_plan(), not unfinished
        self._recipes = RequestPlanner(
            store, question.changes, self._plan.draw.strata, sample=question.sample, force=question.force
        )
        self._groups = [group for group in self._recipes.groups if group.sampled]
        if not any(group.subjects for group in self._groups):
            causes = (cause for group in self._groups for cause in group.refused)
            raise ReplayRefused(f"No record can be replayed. {next(causes, 'They were erased; add --fresh.')}")
        self._confidence = confidence_for(len(self._groups) * max(len(question.evaluators), 1))
        self._lab = TrialRunner(store.settings, allowance)
        self._replayer = PairReplayer(
            self._lab, store, self._journal, self._plan.id, question.definitions, question.judge
        )
        self._rounds = Rounds(
            self._lab, self._replayer, self._groups, confidence=self._confidence, margin=question.margin
        )
        self._next_update = 0.0
        self._fault: str | None = None
        if unfinished:
            for subject in (subject for group in self._groups for subject in group.subjects):
                self._replayer.recover(subject, LOOKS[-1])

    def result(
        self, announce: Callable[[ImpactEstimate], None] | None, progress: Progress | None, stop: threading.Event | None
    ) -> Impact:
        lab, rounds = self._lab, self._rounds

        def tick(*_: int) -> None:
            if (stop and stop.is_set()) or self._findings.is_asked_to_stop(self._plan.id):
                lab.stopping = True
            if progress:
                progress(rounds.done, rounds.planned)

        estimate = self._estimate()
        if announce:
            announce(estimate)
        self._recipes.archive_prompts()
        if self._is_new:
            self._journal.begin(self._plan)
        self._publish("running")
        try:
            tick()
            run(lab, lambda: rounds.play(self._update), progress=tick)
            if not lab.stopping:
                self._require_a_pair()
        except BaseException as error:
            self._fault = str(error) if isinstance(error, PlayheadError) else None
            self._publish("failed" if isinstance(error, Exception) else "interrupted")
            raise
        if rounds.stopped:
            return self._publish("interrupted")
        self._journal.finish()
        return self._publish("done")

    def _require_a_pair(self) -> None:
        if any(each.records for each in self._impact("running").scenarios):
            return
        stopped = self._rounds.stopped
        # With nothing to save, the next run should draw from the traffic of its own time.
        if not (stopped and (self._allowance.spent.calls or self._replayer.recovered)):
            self._journal.finish()
        cause = stopped or f"Every call failed. See them with `playhead ls finding:{short_id(self._plan.id)}`."
        raise ReplayRefused(f"Nothing was replayed. {cause}")

    def _new_plan(self) -> SamplePlan:
        question = self._question
        drawn = draw(self._store, parse_filter(question.filter), sample=question.sample, seed=question.seed)
        if not drawn.strata:
            raise PlayheadError(
                "No record matches, so there is nothing to replay. See what there is with `playhead ls`."
            )
        return SamplePlan(self._findings.new_id(), datetime.now(UTC), drawn)

    def _estimate(self) -> ImpactEstimate:
        """It settles the cap on calls too, where none was given."""
        once, most = self._rounds.likely_spend(LOOKS[0]), self._rounds.likely_spend(LOOKS[-1])
        self._allowance.max_calls = self._allowance.max_calls or max(MAX_CALLS, 2 * once.calls)
        return ImpactEstimate(
            scenarios=len(self._groups),
            records=self._rounds.planned,
            calls=once.calls,
            cost_usd=once.usd,
            most_calls=most.calls,
            most_cost_usd=most.usd,
            max_calls=self._allowance.max_calls,
            max_cost_usd=self._allowance.max_cost,
            resumed=self._replayer.recovered,
        )

    def _update(self) -> None:
        if time.monotonic() >= self._next_update:
            self._publish("running")

    def _publish(self, status: Status) -> Impact:
        result = self._impact(status)
        self._findings.save("impact", result.id, result)
        if self._on_update:
            self._on_update(result)
        self._next_update = time.monotonic() + _UPDATE_EVERY_S
        return result

    def _impact(self, status: Status) -> Impact:
        question, plan = self._question, self._plan
        scenarios = ranked([assessment.result() for assessment in self._rounds.assessments().values()])
        verdict, summary = conclusion(scenarios, plan.draw.left_out)
        failure = explain_failure(scenarios)
        needs_saying = failure and verdict != "worse" and status != "running"
        return Impact(
            id=plan.id,
            created_at=plan.created_at,
            status=status,
            verdict=verdict,
            summary=summary,
            filter=question.filter_text,
            change=self._recipes.change,
            scenarios=scenarios,
            measured_by=tuple(each.name for each in question.evaluators if each.measures_quality),
            margin=question.margin,
            confidence=round(self._confidence, 6),
            strict=question.strict,
            passed=not failure and verdict != "worse" and not (question.strict and verdict == "inconclusive"),
            unaffected=tuple(group.stratum.name for group in self._recipes.groups if not group.sampled),
            notes=(*self._notes(), *([failure] if failure and needs_saying else [])),
            calls=self._allowance.spent.calls,
            cost_usd=self._allowance.spent.usd,
            max_calls=self._allowance.max_calls,
        )

    def _notes(self) -> Iterator[str]:
        rounds = self._rounds
        if self._fault:
            yield self._fault
        elif rounds.stopped:
            yield (
                f"The run was cut short after {rounds.done:,} of {rounds.planned:,} pairs, spread evenly over the "
                f"scenarios. {rounds.stopped} The same command goes on from here."
            )
        if recovered := self._replayer.recovered:
            yield f"{recovered:,} replays come from an interrupted run. The calls and the cost leave them out."
        if said := caveat(*[each.reading.record.source for group in self._groups for each in group.subjects]):
            yield said
        yield from sampling_notes(self._plan.draw, self._recipes)


def impact(
    filter: str | Sequence[str] = "",
    *,
    model: str | None = None,
    prompt_file: str | os.PathLike[str] | Template | None = None,
    edit: Sequence[tuple[str, str]] | tuple[str, str] = (),
    set: Mapping[str, Any] | None = None,
    check: Sequence[str] | str = (),
    judge: bool | str = False,
    judge_model: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    margin: float = MARGIN,
    strict: bool = False,
    max_calls: int | None = None,
    max_cost: Decimal | float | str | None = None,
    fresh: bool = False,
    force: bool = False,
    store: Store | None = None,
    announce: Callable[[ImpactEstimate], None] | None = None,
    progress: Progress | None = None,
    on_update: Callable[[Impact], None] | None = None,
    stop: threading.Event | None = None,
) -> Impact:
    """Replay `sample` records of each scenario under their own recipe and a new one, and compare the two.

    `sample` is by default 40, or every record where the filter names a session.
    `model`, `prompt_file`, `edit`, `set`, `check` and `force` are those of `replay`. With no change given, the new
    recipe is today's prompt files and routes. `judge`, True or a rubric, has `judge_model` compare each two answers.
    A scenario is `unchanged` when its score's interval lies within `margin` of zero. With `strict`, an inconclusive
    result has not `passed`. `max_calls` is by default 2,000, or twice what replaying each record once takes.

    A run that a cap, Ctrl-C or `stop` cut short is resumed by the same arguments, unless `fresh`. `announce` gets an
    estimate before the first call, `progress` the pairs done and planned, and `on_update` the result so far.

    Raises `PlayheadError` where nothing matches, and `ReplayRefused` where nothing can be replayed.
    """
    if sample is None:
        sample = default_sample(parse_filter(filter))
    if not 1 <= sample <= NEWEST:
        raise PlayheadError(f"Cannot sample {sample} records of each scenario. Choose a number from 1 to {NEWEST:,}.")
    if not 0 < margin < 1:
        raise PlayheadError(f"The margin cannot be {margin}. Give a change in score between 0 and 1, such as 0.1.")
    if max_calls is not None and max_calls < 2:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. One pair takes 2.")
    if isinstance(prompt_file, Template):
        changes = changes_of(model=model, prompt_file=None, edit=edit, set=set)
        changes = replace(changes, template=prompt_file, inherits=True)
    else:
        changes = changes_of(model=model, prompt_file=prompt_file, edit=edit, set=set)
    allowance = SpendLimit(max_calls=max_calls, max_cost=max_cost)
    with store_or_default(store) as opened:
        settings, pairwise = opened.settings, None
        if judge or judge_model:
            pairwise = pairwise_judge(judge if isinstance(judge, str) else "", judge_model, settings)
        definitions = tuple(parse_check(text, settings) for text in ([check] if isinstance(check, str) else check))
        # The default evaluators would only water down the judge's verdict.
        if not definitions and not (pairwise and settings.evaluators is None):
            definitions = definitions_of(settings)
        question = ImpactOptions(filter, changes, definitions, pairwise, sample, seed, margin, strict, force)
        return ImpactRun(opened, question, allowance, fresh=fresh, on_update=on_update).result(announce, progress, stop)
