"""One run of `impact`: plan it or take it up again, play its rounds, and publish its finding."""

import shlex
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from playhead.errors import PlayheadError, ReplayRefused
from playhead.evaluators import Definition
from playhead.experiments.allowance import SpendLimit
from playhead.experiments.changes import Changes
from playhead.experiments.findings import Findings
from playhead.experiments.impact.journal import Checkpoint, SamplePlan
from playhead.experiments.impact.pairs import PairReplayer
from playhead.experiments.impact.recipes import RequestPlanner
from playhead.experiments.impact.results import Impact, ImpactEstimate
from playhead.experiments.impact.rounds import Rounds
from playhead.experiments.impact.sampling import draw
from playhead.experiments.impact.statistics import LOOKS, confidence_for
from playhead.experiments.impact.summary import conclusion, explain_failure, ranked, sampling_notes
from playhead.experiments.lab import TrialRunner
from playhead.experiments.receipt import digest
from playhead.experiments.results import Status
from playhead.experiments.running import run
from playhead.filters import parse_filter
from playhead.ingest.store import Store
from playhead.progress import Progress
from playhead.text import short_id
from playhead.wire.provenance import caveat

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
