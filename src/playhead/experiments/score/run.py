"""Score stored calls and keep the scores: rules and functions at once, and judges under a cap."""

import asyncio
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import islice

from playhead.db import scores
from playhead.db.exchanges import Damaged
from playhead.errors import PlayheadError, RecordNotFound, did_you_mean, option
from playhead.evaluators import Definition, applies, definitions_of, parse_check
from playhead.evaluators.judge import find_obstacle
from playhead.evaluators.python import find_version
from playhead.experiments.cost import SpendLimit, Stopped, TrialSpec
from playhead.experiments.runner import PARALLEL_CALLS, Outage, Trial, TrialRunner, is_unreachable
from playhead.experiments.score.agreement import Group, measure_agreement
from playhead.experiments.score.results import EvaluatorResult, ScoreEstimate, ScoreResult
from playhead.experiments.score.stored import check_stored, find_stored, read_steps
from playhead.filters import Filter, parse_filter
from playhead.filters.parse import format_term
from playhead.progress import Progress
from playhead.record import Evaluation, Record, Score
from playhead.scoring.runs import score_run
from playhead.settings import Settings
from playhead.store.store import Store, store_or_default
from playhead.threads.history import read_whole
from playhead.wire.parse import ParsedCall

MAX_CALLS = 1000
"""The cap where none is given."""

_BATCH = 500
_ESTIMATED_FROM = 100
_MOST_WASTED = 12
"""A judge that is called this many times in a row, and gives no score, ends the run."""

Names = str | Sequence[str]


def score(
    filter: str | Sequence[str] | Filter = "",
    *,
    check: Names = (),
    evaluator: Names = (),
    max_calls: int | None = None,
    max_cost: Decimal | float | str | None = None,
    dry_run: bool = False,
    store: Store | None = None,
    on_estimate: Callable[[ScoreEstimate], object] | None = None,
    progress: Progress | None = None,
    stop: threading.Event | None = None,
) -> ScoreResult:
    """Score the stored calls that match with checks or configured evaluators, and compare each with feedback.

    Scores are kept beside their records, and none is paid for twice, so a second run goes on where the first ended.
    Without a cap, judges make at most 1,000 calls. `on_estimate` is called before the first of them.
    A `dry_run` calls no judge and saves nothing.
    """
    if max_calls is not None and max_calls < 0:
        raise PlayheadError(f"The cap on calls cannot be {max_calls}. Give {option('max_calls')} as 0 or more.")
    limit = SpendLimit(max_calls=MAX_CALLS if max_calls is None and max_cost is None else max_calls, max_cost=max_cost)
    with store_or_default(store) as opened:
        run = _Run(opened, choose_evaluators(opened.settings, check, evaluator), limit, stop or threading.Event())
        run.check(parse_filter(filter), progress, save=not dry_run)
        estimate = run.estimate()
        if on_estimate:
            on_estimate(estimate)
        if not dry_run:
            run.judge(progress)
        return run.conclude(estimate)


def remove_scores(store: Store, filter: Filter, names: Sequence[str], progress: Progress | None = None) -> int:
    """Remove the scores with these names that `score` gave, and give their number."""
    removed, records = 0, store.oldest_first(filter, progress=progress)
    while batch := [record.id for record in islice(records, _BATCH)]:
        with store.database.writing() as connection:
            removed += scores.remove(connection, batch, names)
    return removed


def choose_evaluators(settings: Settings, checks: Names, names: Names) -> list[Definition]:
    configured = {each.name: each for each in definitions_of(settings)}
    chosen = []
    for name in _as_list(names):
        if name.strip() not in configured:
            raise PlayheadError(
                f"The settings have no evaluator named {name!r}. {did_you_mean(name, configured)} "
                f"Give any other with {option('check')}."
            )
        chosen.append(configured[name.strip()])
    chosen += [configured.get(text.strip()) or parse_check(text, settings) for text in _as_list(checks)]
    if not chosen:
        raise PlayheadError(f"Say what to score with: {option('check')} or {option('evaluator')}.")
    return list({each.name: each for each in chosen}.values())


def _as_list(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class _Tally:
    """One evaluator's results."""

    def __init__(self, definition: Definition, settings: Settings) -> None:
        self.definition, self.version = definition, find_version(definition, settings.root)
        self.failed: dict[str, bool] = {}
        """By the record's id."""
        self.unknown = Counter[str]()
        self.waiting = self.wasted = 0

    def add(self, id: str, score: Score) -> None:
        if score.passed is None:
            self.unknown[score.reason or "It gave no reason."] += 1
        else:
            self.failed[id] = not score.passed


class _Run:
    """One run. Only passes and failures are saved, so that the next run tries the others again."""

    def __init__(self, store: Store, definitions: Sequence[Definition], limit: SpendLimit, stop: threading.Event):
        self._store, self._definitions, self._stop = store, definitions, stop
        self._runner = TrialRunner(store.settings, limit, store)
        self._tallies = {each.name: _Tally(each, store.settings) for each in definitions}
        self._jobs: list[tuple[str, _Tally]] = []
        """The record and the judge of each score that is still to be paid for."""
        self._votes: dict[str, Group] = {}
        self._records = self._saved = self._judged = 0
        self._stopped: Stopped | None = None

    def check(self, filter: Filter, progress: Progress | None, *, save: bool) -> None:
        """Give every score that needs no model, and list the others."""
        checked = check_stored(self._store, self._store.oldest_first(filter, progress=progress), self._definitions)
        while batch := list(islice(checked, _BATCH)):
            new = {record.id: found for record, each in batch if (found := list(self._note(record, each)))}
            self._records += len(batch)
            for record, _ in batch:
                if record.feedback:
                    self._votes[record.id] = "down" if any(it.value == "down" for it in record.feedback) else "up"
            if save and new:
                with self._store.database.writing() as connection:
                    scores.put_retroactive(connection, new)
                self._saved += sum(map(len, new.values()))
            if self._stop.is_set():
                self._stopped = Stopped("Scoring was stopped.")
                break
        # What a cap leaves room for is then a fair sample.
        random.shuffle(self._jobs)

    def estimate(self) -> ScoreEstimate:
        limit, sample = self._runner.limit, self._jobs[:_ESTIMATED_FROM]
        plan = self._runner.plan(list(self._list_specs(id, tally.definition)) for id, tally in sample)
        if plan.refusal and plan.refusal.code == "unpriced":
            raise plan.refusal
        likely, scale = plan.likely_uncapped, Decimal(len(self._jobs)) / max(len(sample), 1)
        calls, usd = round(likely.calls * scale), None if likely.usd is None else round(likely.usd * scale, 8)
        has_too_many = limit.max_calls is not None and calls > limit.max_calls
        costs_too_much = limit.max_cost is not None and (usd or 0) > limit.max_cost
        return ScoreEstimate(
            scores=len(self._jobs),
            calls=calls,
            cost_usd=usd,
            max_calls=limit.max_calls,
            max_cost_usd=limit.max_cost,
            cut_short=bool(plan.refusal) or has_too_many or costs_too_much,
        )

    def judge(self, progress: Progress | None) -> None:
        if not self._jobs or self._stopped:
            return
        jobs, total = iter(self._jobs), len(self._jobs)

        async def work() -> None:
            for id, tally in jobs:
                await self._judge(id, tally)
                tally.waiting -= 1
                self._judged += 1

        try:
            self._runner.run(
                lambda: self._runner.gather(work() for _ in range(PARALLEL_CALLS)),
                progress=progress,
                count=lambda: (self._judged, total),
                should_stop=self._stop.is_set,
                kind="score",
            )
        except Stopped as stopped:
            self._stopped = stopped

    def conclude(self, estimate: ScoreEstimate) -> ScoreResult:
        spent, results = self._runner.spent, []
        for name, tally in self._tallies.items():
            failed, unknown = sum(tally.failed.values()), tally.unknown.total()
            results.append(
                EvaluatorResult(
                    name=name,
                    passed=len(tally.failed) - failed,
                    failed=failed,
                    unknown=unknown,
                    unknown_reason=tally.unknown.most_common(1)[0][0] if unknown else None,
                    left=tally.waiting,
                    skipped=self._records - len(tally.failed) - unknown - tally.waiting,
                    filter=format_term("failed", name),
                    agreement=measure_agreement(_count_by_vote(self._store, tally.failed, self._votes)),
                )
            )
        return ScoreResult(
            records=self._records,
            done=self._saved,
            judge_calls=spent.calls,
            cost_usd=spent.usd,
            evaluators=tuple(results),
            estimate=estimate,
            stopped=self._stopped.code if self._stopped else None,
            stopped_reason=str(self._stopped) if self._stopped else None,
        )

    def _note(self, record: Record, evaluation: Evaluation) -> Iterator[Score]:
        """Count a record's scores, and give those that it does not have yet."""
        for score in evaluation.scores:
            tally = self._tallies[score.name]
            if score.passed is None and tally.definition.type == "judge":
                self._jobs.append((record.id, tally))
                tally.waiting += 1
                continue
            tally.add(record.id, score)
            if score.passed is not None and score not in record.evaluation.scores:
                yield score

    def _read(self, id: str, definition: Definition) -> tuple[ParsedCall, list[ParsedCall]]:
        """A call, and the calls that the judge is to read for it."""
        parsed = self._store.reading(id)
        return parsed, read_steps(self._store, parsed) if definition.steps else [parsed]

    def _list_specs(self, id: str, definition: Definition) -> Iterator[TrialSpec]:
        try:
            steps = [read_whole(self._store, step)[0] for step in self._read(id, definition)[1]]
        except (RecordNotFound, Damaged):
            return
        for step in steps:
            if applies(definition, step, sampled=False) and not find_obstacle(definition, step):
                yield TrialSpec(None, [definition], step)

    async def _judge(self, id: str, tally: _Tally) -> None:
        definition, failures = tally.definition, list[Trial]()
        try:
            parsed, steps = await asyncio.to_thread(self._read, id, definition)
        except (RecordNotFound, Damaged) as error:
            tally.unknown[str(error)] += 1
            return
        # A server may have given it since the run began.
        if stored := find_stored(parsed.record, definition, tally.version):
            tally.add(id, stored)
            return

        ask = partial(self._runner.score, on_failure=failures.append)

        for score in (await score_run(ask, steps, parsed, [definition])).scores:
            if score.passed is not None:
                await asyncio.to_thread(self._save, id, score)
                self._saved, tally.wasted = self._saved + 1, 0
            elif failures and is_unreachable(failures[-1].parsed.record):
                raise Outage(failures[-1])
            elif not find_obstacle(definition, parsed):
                tally.wasted += 1
            tally.add(id, score)
            if tally.wasted >= _MOST_WASTED:
                raise PlayheadError(
                    f"Stopped, because {definition.name!r} gave no score {_MOST_WASTED} times in a row. "
                    f"The last reason: {score.reason}",
                    code="no_score",
                )

    def _save(self, id: str, score: Score) -> None:
        with self._store.database.writing() as connection:
            scores.put_retroactive(connection, {id: [score]})


def _count_by_vote(store: Store, failed: dict[str, bool], votes: dict[str, Group]) -> Counter[tuple[Group, bool]]:
    """Count the answers by their vote, and by whether they failed.

    A thread counts once for each kind of vote, by one such answer, since its answers are not independent.
    Without a vote, only answers that reached a user count, and only in threads that have none.
    """
    if votes.keys().isdisjoint(failed):
        return Counter()
    threads = defaultdict[str, dict[Group, bool]](dict)
    for batch in _in_batches(sorted(failed)):
        links = store.links(batch)
        for id in batch:
            if (link := links.get(id)) and (id in votes or link.is_final):
                threads[link.thread][votes.get(id, "unvoted")] = failed[id]
    return Counter(
        (group, has_failed)
        for groups in threads.values()
        for group, has_failed in groups.items()
        if group != "unvoted" or len(groups) == 1
    )


def _in_batches(ids: Iterable[str]) -> Iterator[list[str]]:
    ids = iter(ids)
    while batch := list(islice(ids, 10 * _BATCH)):
        yield batch
