"""What a change would do to real traffic, scenario by scenario."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import zip_longest
from typing import Any, TypedDict, Unpack

from playhead.errors import Note, PlayheadError, ReplayRefused, option
from playhead.evaluators import Definition, definitions_of, parse_check
from playhead.experiments.cost import Plan, SpendLimit, Stopped
from playhead.experiments.findings import Findings
from playhead.experiments.impact.checkpoint import Checkpoint, SamplePlan
from playhead.experiments.impact.losses import EXTRA_REPEATS
from playhead.experiments.impact.pairs import (
    PairReplayer,
    ReplayedPair,
    ReplayOutcome,
    discount_outages,
    pairwise_judge,
)
from playhead.experiments.impact.requests import RequestPlanner, SampledRecord, ScenarioSample
from playhead.experiments.impact.results import Impact, ImpactEstimate
from playhead.experiments.impact.sampling import NEWEST, default_sample, draw, draw_threads
from playhead.experiments.impact.slices import ScenarioSlices
from playhead.experiments.impact.threads import ForkReplayer, ThreadPlanner, list_downstream
from playhead.experiments.impact.verdict import (
    Assessment,
    advise_on_refusal,
    conclude,
    conclude_with_downstream,
    conclude_with_slices,
    explain_failure,
    put_unmeasured_first,
    sampling_notes,
    sort_worst_first,
)
from playhead.experiments.replay_keys import digest
from playhead.experiments.request import Changes, changes_of
from playhead.experiments.results import Status
from playhead.experiments.runner import PARALLEL_CALLS, Outage, TrialRunner
from playhead.experiments.stats import LOOKS, MARGIN, confidence_for
from playhead.filters import parse_filter
from playhead.filters.parse import format_filter
from playhead.progress import Progress
from playhead.prompts.template import Template
from playhead.settings import Settings
from playhead.store.store import Store, store_or_default
from playhead.text import counted, short_id
from playhead.wire.model_rules import ADAPTED_ADVICE
from playhead.wire.provenance import caveat

MAX_CALLS = 2000
_MOST_POSTPONED = 3
"""How many pairs of a round may meet an outage and be tried again at its end. One more ends the run."""
_MOST_REFUSALS = 5
"""A scenario whose first this many new requests are all refused for a parameter ends the run."""

_Turn = tuple[ScenarioSample, SampledRecord, int, bool]
"""A record, which of its repeats this is, and whether the new recipe goes first."""
_Pairs = dict[ScenarioSample, list[ReplayedPair]]


class ParameterRefused(PlayheadError):
    """The new model refuses a parameter of every request, which says nothing about its answers."""

    code = "parameter_refused"


class Rounds:
    """Makes the pairs, taking one record from each scenario in turn, so that a run cut short has covered them evenly.

    `stopped` says why it was cut short.
    """

    def __init__(
        self,
        runner: TrialRunner,
        replayer: PairReplayer,
        groups: Sequence[ScenarioSample],
        *,
        confidence: float,
        margin: float,
    ) -> None:
        self._runner, self._replayer, self._confidence, self._margin = runner, replayer, confidence, margin
        self.pairs: _Pairs = {group: [] for group in groups}
        self.done = 0
        """How many of the `planned` pairs are made. The plan grows with repeats, and with tests of slices."""
        self.planned = sum(len(group.subjects) for group in groups)
        self.stopped: str | None = None

    @property
    def new_replays(self) -> list[ReplayOutcome]:
        return [pair.new for pairs in self.pairs.values() for pair in pairs]

    def plan(self, repeats: int) -> Plan:
        turns = _turns(list(self.pairs), range(repeats))
        return self._runner.plan(self._replayer.list_trials(subject, repeat) for _, subject, repeat, _ in turns)

    def assessments(self) -> dict[ScenarioSample, Assessment]:
        return {
            group: Assessment(group, discount_outages(pairs), confidence=self._confidence, margin=self._margin)
            for group, pairs in self.pairs.items()
        }

    async def run(self) -> None:
        groups = list(self.pairs)
        for start, end in zip((0, *LOOKS), LOOKS, strict=False):
            if start:
                assessments = self.assessments()
                groups = [group for group in groups if assessments[group].is_worth_repeating]
            self.planned = self.done
            await self._make_round(list(_turns(groups, range(start, end))), self.pairs)
            if self.stopped:
                return

    async def make_further_pairs(
        self, group: ScenarioSample, wanted: list[tuple[SampledRecord, int]]
    ) -> list[ReplayedPair] | None:
        """Make pairs that the scenario's own figures leave out. Gives None if the run was stopped."""
        if self._replayer.recovered:
            for subject, repeat in wanted:
                self._replayer.recover(subject, repeat + 1)
        made: _Pairs = {group: []}
        turns = [
            (group, subject, repeat, (number + repeat) % 2 == 1) for number, (subject, repeat) in enumerate(wanted)
        ]
        await self._make_round(turns, made)
        earlier = self.pairs[group]
        return discount_outages(earlier + made[group])[len(earlier) :] if len(made[group]) == len(turns) else None

    async def _make_round(self, turns: list[_Turn], made: _Pairs) -> None:
        self.planned += len(turns)
        postponed = await self._make_pairs(turns, made, may_postpone=_MOST_POSTPONED)
        await self._make_pairs(postponed, made, may_postpone=0)

    async def _make_pairs(self, turns: list[_Turn], made: _Pairs, *, may_postpone: int) -> list[_Turn]:
        """Make the pairs, and give back those that met an outage. One more than `may_postpone` of them raises it."""
        queue, postponed = iter(turns), list[_Turn]()

        async def work() -> None:
            while not self.stopped and (turn := next(queue, None)):
                group, subject, repeat, new_first = turn
                try:
                    made[group].append(await self._replayer.pair(subject, repeat, new_first=new_first))
                    self.done += 1
                    self._require_accepted(group)
                except Stopped as stop:
                    self.stopped = self.stopped or str(stop)
                except Outage as outage:
                    if outage.code == "locked_out" or len(postponed) >= may_postpone:
                        raise
                    postponed.append(turn)

        await self._runner.gather(work() for _ in range(PARALLEL_CALLS // 2))
        return postponed

    def _require_accepted(self, group: ScenarioSample) -> None:
        pairs = self.pairs[group]
        if len(pairs) < min(_MOST_REFUSALS, len(group.subjects)) or not all(pair.new.error for pair in pairs):
            return
        refusals = [pair.new for pair in pairs if pair.new.remedies and not pair.old.error]
        if 2 * len(refusals) > len(pairs):
            raise ParameterRefused(
                f'The provider refuses a parameter of the new recipe in "{group.stratum.name}", and has answered none '
                f"of its {counted(len(pairs), 'request')}. That says nothing about quality. "
                f"{advise_on_refusal(refusals)} See its reply with `playhead show {refusals[0].id}`."
            )


def _turns(groups: Sequence[ScenarioSample], repeats: range) -> Iterator[_Turn]:
    for repeat in repeats:
        for number, row in enumerate(zip_longest(*(group.subjects for group in groups))):
            for group, subject in zip(groups, row, strict=True):
                if subject:
                    # The second of two like requests may find the provider's cache warm.
                    yield group, subject, repeat, (number + repeat) % 2 == 1


@dataclass(frozen=True)
class ImpactOptions:
    """The arguments of `impact`, once they have been checked."""

    filter: str | Sequence[str]
    changes: Changes
    definitions: tuple[Definition, ...]
    judge: Definition | None
    sample: int
    seed: int
    margin: float
    strict: bool
    force: bool
    threads: bool

    @property
    def evaluators(self) -> list[Definition]:
        return [*self.definitions, self.judge] if self.judge else list(self.definitions)

    @property
    def filter_text(self) -> str:
        return self.filter if isinstance(self.filter, str) else format_filter(self.filter)

    @property
    def identity(self) -> str:
        """A digest that is the same for commands that draw the same records and ask the same of them."""
        versions = [each.version for each in self.evaluators]
        return digest(
            self.filter_text, self.changes.identity, versions, self.sample, self.seed, *["threads"] * self.threads
        )


class ImpactRun:
    """One finding, from its plan to its result."""

    def __init__(self, store: Store, options: ImpactOptions, limit: SpendLimit, *, fresh: bool) -> None:
        self._store, self._options, self._limit = store, options, limit
        self._findings = Findings(store.settings)
        self._checkpoint = Checkpoint(store.settings.store_path, options.identity)
        unfinished = None if fresh else self._checkpoint.resume()
        self._plan, self._is_new = unfinished or self._new_plan(), not unfinished
        self._runner = TrialRunner(store.settings, limit)
        self._planner, self._replayer = self._plan_pairs()
        self._groups = [group for group in self._planner.groups if group.sampled]
        if not any(group.subjects for group in self._groups):
            causes = (cause for group in self._groups for cause in group.refused)
            erased = f"They were erased; use {option('fresh', True)}."
            raise ReplayRefused(f"No record can be replayed. {next(causes, erased)}")
        self._confidence = confidence_for(len(self._groups) * max(len(options.evaluators), 1))
        untouched = [group.stratum.name for group in self._planner.groups if not group.sampled]
        reached = set(list_downstream(store, self._groups) if untouched and not options.threads else ())
        self._unaffected = tuple(name for name in untouched if name not in reached)
        self._downstream = tuple(name for name in untouched if name in reached)
        self._rounds = Rounds(
            self._runner, self._replayer, self._groups, confidence=self._confidence, margin=options.margin
        )
        self._slices: list[ScenarioSlices] = []
        self._error: PlayheadError | None = None
        if unfinished:
            for subject in (subject for group in self._groups for subject in group.subjects):
                self._replayer.recover(subject, LOOKS[-1])

    def _plan_pairs(self) -> tuple[RequestPlanner, PairReplayer]:
        store, options, strata = self._store, self._options, self._plan.draw.strata
        shared = self._runner, store, self._checkpoint, self._plan.id, options.definitions, options.judge
        if not options.threads:
            planner = RequestPlanner(store, options.changes, strata, sample=options.sample, force=options.force)
            return planner, PairReplayer(*shared)
        filter = parse_filter(options.filter)
        planner = ThreadPlanner(store, options.changes, strata, filter, sample=options.sample, force=options.force)
        return planner, ForkReplayer(*shared, planner=planner, force=options.force)

    def estimate(self) -> ImpactEstimate:
        """What the run is likely to take. It spends nothing, and settles the cap on calls if none was given."""
        limit, once = self._limit, self._rounds.plan(LOOKS[0])
        if once.refusal and not once.batches:
            raise ReplayRefused(f"Nothing was replayed. {once.refusal}", code=once.refusal.code)
        limit.max_calls = limit.max_calls or max(MAX_CALLS, 2 * once.likely_uncapped.calls)
        most = self._rounds.plan(LOOKS[-1] + EXTRA_REPEATS)
        return ImpactEstimate(
            scenarios=len(self._groups),
            records=self._rounds.planned,
            calls=once.likely.calls,
            cost_usd=once.likely.usd,
            most_calls=most.likely.calls,
            most_cost_usd=most.likely.usd,
            max_calls=limit.max_calls,
            max_cost_usd=limit.max_cost,
            resumed=self._replayer.recovered,
            cut_short=bool(once.refusal),
            threads=self._options.threads,
        )

    def run(
        self, progress: Progress | None, on_update: Callable[[Impact], None] | None, stop: threading.Event | None
    ) -> Impact:
        rounds = self._rounds

        def publish(status: Status = "running") -> Impact:
            result = self._impact(status)
            self._findings.save("impact", result.id, result)
            if on_update:
                on_update(result)
            return result

        self._planner.archive_prompts()
        if self._is_new:
            self._checkpoint.begin(self._plan)
        publish()
        try:
            self._runner.run(
                self._replay,
                progress=progress,
                count=lambda: (rounds.done, rounds.planned),
                should_stop=lambda: bool(stop and stop.is_set()) or self._findings.is_asked_to_stop(self._plan.id),
                on_update=publish,
                kind="impact",
                page=f"/experiments/{self._plan.id}",
            )
            if not self._runner.stopping:
                self._require_a_pair()
        except BaseException as error:
            self._error = error if isinstance(error, PlayheadError) else None
            if isinstance(error, ParameterRefused):
                self._checkpoint.finish()
            publish("failed" if isinstance(error, Exception) else "interrupted")
            raise
        if rounds.stopped:
            return publish("interrupted")
        self._checkpoint.finish()
        return publish("done")

    async def _replay(self) -> None:
        """Replay the sample, and then look for slices. After a stop, their search still tells what is left in doubt."""
        rounds, options = self._rounds, self._options
        await rounds.run()
        self._slices = [
            ScenarioSlices(
                self._store,
                self._planner,
                "is:final" if options.threads else options.filter,
                group,
                discount_outages(rounds.pairs[group]),
                margin=options.margin,
                scenarios=len(self._groups),
                is_worse=assessment.result().verdict == "worse",
            )
            for group, assessment in rounds.assessments().items()
        ]
        if not rounds.stopped:
            await self._runner.gather(each.run(rounds.make_further_pairs) for each in self._slices)

    def _require_a_pair(self) -> None:
        if any(each.records for each in self._impact("running").scenarios):
            return
        stopped = self._rounds.stopped
        # With nothing to save, the next run should draw from the traffic of its own time.
        if not (stopped and (self._limit.spent.calls or self._replayer.recovered)):
            self._checkpoint.finish()
        cause = stopped or f"Every call failed. See them with `playhead ls finding:{short_id(self._plan.id)}`."
        raise ReplayRefused(f"Nothing was replayed. {cause}")

    def _new_plan(self) -> SamplePlan:
        options = self._options
        choose = draw_threads if options.threads else draw
        drawn = choose(self._store, parse_filter(options.filter), sample=options.sample, seed=options.seed)
        if not drawn.strata:
            raise PlayheadError(
                "No record matches, so there is nothing to replay. See what there is with `playhead ls`."
            )
        return SamplePlan(self._findings.new_id(), datetime.now(UTC), drawn)

    def _impact(self, status: Status) -> Impact:
        options, plan = self._options, self._plan
        scenarios = sort_worst_first([assessment.result() for assessment in self._rounds.assessments().values()])
        verdict, summary = conclude(scenarios, plan.draw.left_out)
        searches = [] if status == "running" else self._slices
        slices = [found for each in searches for found in each.list_results()]
        slices.sort(key=lambda each: (each.verdict != "worse", each.score_delta.mean or 0))
        losses = [note for each in searches for note in each.list_notes()]
        verdict, summary = conclude_with_slices(verdict, summary, slices, has_unexplained=bool(losses))
        verdict, summary = conclude_with_downstream(verdict, summary, self._downstream)
        failure = explain_failure(scenarios)
        needs_note = failure and verdict != "worse" and status != "running"
        measured_by = tuple(each.name for each in options.evaluators if each.measures_quality)
        if not measured_by:
            summary = put_unmeasured_first(verdict, summary, scenarios)
        if unreached := isinstance(self._error, Outage | ParameterRefused):
            cause = "could not be reached" if isinstance(self._error, Outage) else "refused a parameter"
            verdict, summary, needs_note = "inconclusive", f"There is no verdict, because a model {cause}.", False
            # The pairs that were made before the run ended are no sample of the change.
            scenarios, slices, losses = (), [], []
        notes = [*losses, *self._notes(), *([Note("run_fails", failure)] if failure and needs_note else [])]
        return Impact(
            id=plan.id,
            created_at=plan.created_at,
            status=status,
            verdict=verdict,
            summary=summary,
            filter=options.filter_text,
            change=self._planner.change,
            scenarios=scenarios,
            slices=tuple(slices),
            measured_by=measured_by,
            margin=options.margin,
            confidence=round(self._confidence, 6),
            strict=options.strict,
            passed=not (failure or unreached)
            and verdict != "worse"
            and not (options.strict and verdict == "inconclusive"),
            unaffected=self._unaffected,
            downstream=self._downstream,
            threads=options.threads,
            adapted=tuple(sorted({change for each in self._rounds.new_replays for change in each.adapted})),
            notes=tuple(note.text for note in notes),
            note_codes=tuple(note.code for note in notes),
            calls=self._runner.spent.calls,
            cost_usd=self._runner.spent.usd,
            max_calls=self._limit.max_calls,
            silence=self._runner.silence,
        )

    def _notes(self) -> Iterator[Note]:
        rounds = self._rounds
        if self._error:
            yield Note(self._error.code, str(self._error))
        elif rounds.stopped:
            yield Note(
                "cut_short",
                f"The run was cut short after {rounds.done:,} of {rounds.planned:,} pairs, spread evenly over the "
                f"scenarios. {rounds.stopped} The same command goes on from here.",
            )
        if not self._error and (refusals := [each for each in rounds.new_replays if each.remedies]):
            yield Note(
                "parameter_refused",
                f"The provider refused a parameter in {counted(len(refusals), 'call')} of the new recipe. "
                f"{advise_on_refusal(refusals)}",
            )
        if self._downstream:
            yield Note(
                "downstream",
                f"These go on from the changed answers, and were not replayed: {', '.join(self._downstream)}. "
                f"Add {option('threads', True)} to judge the change by final answers.",
            )
        if any(each.adapted for each in rounds.new_replays):
            yield Note("adapted", f"The new recipe's requests were adapted to its model. {ADAPTED_ADVICE}")
        if recovered := self._replayer.recovered:
            yield Note(
                "resumed", f"{recovered:,} replays come from an interrupted run. The calls and the cost leave them out."
            )
        if said := caveat(*[each.parsed.record.source for group in self._groups for each in group.subjects]):
            yield Note("imported", said)
        yield from sampling_notes(self._plan.draw, self._planner)


class ImpactArguments(TypedDict, total=False):
    """What to try and how, for `impact` and `estimate_impact`."""

    model: str | None
    prompt_file: str | os.PathLike[str] | Template | None
    edit: Sequence[tuple[str, str]] | tuple[str, str]
    set: Mapping[str, Any] | None
    check: Sequence[str] | str
    judge: bool | str
    judge_model: str | None
    sample: int | None
    seed: int
    margin: float
    strict: bool
    max_calls: int | None
    max_cost: Decimal | float | str | None
    fresh: bool
    force: bool
    threads: bool


def impact(
    filter: str | Sequence[str] = "",
    *,
    store: Store | None = None,
    announce: Callable[[ImpactEstimate], None] | None = None,
    progress: Progress | None = None,
    on_update: Callable[[Impact], None] | None = None,
    stop: threading.Event | None = None,
    **arguments: Unpack[ImpactArguments],
) -> Impact:
    """Replay `sample` records of each scenario under their own recipe and a new one, and compare the two.

    `sample` is by default 40, or every record where the filter names a session. Another `seed` draws others.
    `model`, `prompt_file`, `edit`, `set`, `check` and `force` are those of `replay`. With no change given, the new
    recipe is today's prompt files and routes. `judge`, True or a rubric, has `judge_model` compare each two answers.
    A scenario is `unchanged` when its score's interval includes zero and lies within `margin`, by default 0.15.
    With `strict`, an inconclusive result has not `passed`. `max_cost` is in US dollars.
    `slices` are groups of records that lose inside a scenario, which further replays test.
    With `threads`, it samples the threads that have a matching step, forks each at the first step that the change
    touches, and judges the final answers. Tools are answered from recorded results.
    `max_calls` is by default 2,000, or twice what replaying each record once takes.

    A run that a cap, Ctrl-C or `stop` cut short is resumed by the same arguments, unless `fresh`. `announce` gets an
    estimate before the first call, `progress` the pairs done and planned, and `on_update` the result so far.

    Raises `PlayheadError` where nothing matches, and `ReplayRefused` where nothing can be replayed. A model
    or judge that cannot be reached gives no verdict, but a `PlayheadError` with the code `outage`, `unknown_model` or
    `locked_out`. A model that refuses a parameter of every request gives the code `parameter_refused`.
    """
    with store_or_default(store) as opened:
        planned = plan_impact(opened, filter, arguments)
        estimate = planned.estimate()
        if announce:
            announce(estimate)
        return planned.run(progress, on_update, stop)


def estimate_impact(
    store: Store, filter: str | Sequence[str] = "", **arguments: Unpack[ImpactArguments]
) -> ImpactEstimate:
    """Give the estimate that `impact` would announce for these arguments, without running it."""
    return plan_impact(store, filter, arguments).estimate()


def plan_impact(store: Store, filter: str | Sequence[str], arguments: ImpactArguments) -> ImpactRun:
    """Check the arguments, draw the sample and build its requests. Nothing is sent or written."""
    if unknown := arguments.keys() - ImpactArguments.__optional_keys__:
        raise TypeError(f"impact() got an unexpected keyword argument {min(unknown)!r}")
    sample, margin, max_calls = arguments.get("sample"), arguments.get("margin", MARGIN), arguments.get("max_calls")
    if sample is None:
        sample = default_sample(parse_filter(filter))
    if not 1 <= sample <= NEWEST:
        raise PlayheadError(f"Cannot sample {sample} records of each scenario. Choose a number from 1 to {NEWEST:,}.")
    if not 0 < margin < 1:
        raise PlayheadError(f"The margin cannot be {margin}. Give a change in score between 0 and 1, such as 0.1.")
    if max_calls is not None and max_calls < 2:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. One pair takes 2.")
    limit = SpendLimit(max_calls=max_calls, max_cost=arguments.get("max_cost"))
    changes = _read_changes(arguments)
    definitions, judge = _choose_evaluators(arguments, store.settings)
    seed, strict, force = arguments.get("seed", 0), arguments.get("strict", False), arguments.get("force", False)
    threads = arguments.get("threads", False)
    options = ImpactOptions(filter, changes, definitions, judge, sample, seed, margin, strict, force, threads)
    return ImpactRun(store, options, limit, fresh=arguments.get("fresh", False))


def _read_changes(arguments: ImpactArguments) -> Changes:
    return changes_of(
        model=arguments.get("model"),
        prompt_file=arguments.get("prompt_file"),
        edit=arguments.get("edit", ()),
        set=arguments.get("set"),
    )


def _choose_evaluators(
    arguments: ImpactArguments, settings: Settings
) -> tuple[tuple[Definition, ...], Definition | None]:
    """The evaluators that score each answer, and the judge that compares two."""
    check, judge, judge_model = arguments.get("check", ()), arguments.get("judge"), arguments.get("judge_model")
    pairwise = None
    if judge or judge_model:
        pairwise = pairwise_judge(judge if isinstance(judge, str) else "", judge_model, settings)
    definitions = tuple(parse_check(text, settings) for text in ([check] if isinstance(check, str) else check))
    # The default evaluators would only water down the judge's verdict.
    if not definitions and not (pairwise and settings.evaluators is None):
        definitions = definitions_of(settings)
    return definitions, pairwise
