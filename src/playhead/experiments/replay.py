"""Send a record's request again, live, and compare the answers."""

import os
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from playhead.errors import Note, PlayheadError, ReplayRefused, option
from playhead.evaluators import Definition, definitions_of, parse_check
from playhead.experiments.comparison import ComparedRecord, add_hints, measure, verdict
from playhead.experiments.cost import SpendLimit, Stopped, TrialSpec
from playhead.experiments.replay_keys import ReplayKeyFile, ReplayKeyState, digest
from playhead.experiments.request import Changes, changes_of, hazards_of, plan_replay
from playhead.experiments.results import Estimate, Replay, ReplayResult, ReplaySummary
from playhead.experiments.runner import TrialRunner
from playhead.experiments.running import announce_work
from playhead.experiments.similarity import similarities
from playhead.gateway import Call
from playhead.progress import Progress
from playhead.prompts.template import Template
from playhead.record import Evaluation, Record, id_of
from playhead.store.store import Store, store_or_default
from playhead.threads.history import HistoryReader
from playhead.threads.thread import is_group
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import HISTORY_PARAMS, read_conversation_id

MAX_REPLAYS = 1000
CALLS_UNTIL_FAIL = 20


def replay(
    record: Record | str = "last",
    *,
    n: int | None = None,
    model: str | None = None,
    prompt_file: str | os.PathLike[str] | Template | None = None,
    edit: Sequence[tuple[str, str]] | tuple[str, str] = (),
    set: Mapping[str, Any] | None = None,
    check: Sequence[str] | str = (),
    until_fail: bool = False,
    max_cost: Decimal | float | str | None = None,
    key: str | None = None,
    force: bool = False,
    store: Store | None = None,
    announce: Callable[[Estimate], None] | None = None,
    progress: Progress | None = None,
) -> ReplayResult:
    """Send a record's request `n` times, at most 1000, and compare each answer with the recorded one.

    `record` is a record, an id, a unique prefix or "last". `model` is a route, `provider/model`, or a model at the same
    provider. `prompt_file` replaces the record's template, or else its system prompt. `edit` holds `(old, new)` pairs
    to replace all over the request. `set` changes parameters: a dotted name nests, and None removes. `check` stands in
    for the configured evaluators. `until_fail` stops at the first answer that fails, and makes `n`, by default 20, a
    cap on all calls. `max_cost` is in US dollars. The same `key` on the same record gives the stored replays, and
    sends only those that are missing. `announce` gets an estimate before the first call, and `progress` is told how
    many replays are done, and how many there are.

    Raises `ReplayRefused` where a replay could not work, or, without `force`, would be unsafe.
    """
    if is_group(record):
        raise PlayheadError("`replay` sends one request again. To go on from a step of a run, use `playhead.fork`.")
    if n is None:
        n = CALLS_UNTIL_FAIL if until_fail else 1
    if not 1 <= n <= MAX_REPLAYS:
        raise PlayheadError(f"Cannot replay {n} times. Choose a number from 1 to {MAX_REPLAYS}.")
    if key is not None and not (key.strip() and key.isprintable()):
        raise PlayheadError("A key must be a line of text, such as ticket-4711. Give one, or leave it out.")
    changes = changes_of(model=model, prompt_file=prompt_file, edit=edit, set=set)
    limit = SpendLimit(max_calls=n if until_fail else None, max_cost=max_cost)
    with store_or_default(store) as opened:
        original = opened.reading(id_of(record))
        changes = changes.overriding(original.record, opened.settings)
        checks = [parse_check(text, opened.settings) for text in ([check] if isinstance(check, str) else check)]
        run = _ReplayRun(opened, original, changes, checks, limit, n, until_fail, force, announce, progress)
        with announce_work(opened.settings, "replay", f"/records/{original.record.id}"):
            return run.result(key)


@dataclass
class _ReplayRun:
    """Replays one record with one set of changes. `_state` gathers the scores, and is saved if there is a key."""

    store: Store
    original: ParsedCall
    changes: Changes
    checks: Sequence[Definition]
    limit: SpendLimit
    n: int
    until_fail: bool
    force: bool
    announce: Callable[[Estimate], None] | None
    progress: Progress | None

    def __post_init__(self) -> None:
        self._id, self._histories = self.original.record.id, HistoryReader(self.store)
        self.original, _ = self._histories.read_whole(self.original)
        self._definitions = self.checks or definitions_of(self.store.settings)
        self._runner = TrialRunner(self.store.settings, self.limit, self.store)
        self._state = ReplayKeyState()
        self._replays: dict[str, Record] = {}
        self._stopped: str | None = None
        self._missing_history: str | None = None

    def result(self, key: str | None) -> ReplayResult:
        if key is None:
            return self._complete(None)
        file = ReplayKeyFile(self.store.settings, self._id, key)
        with file.locked():
            self._resume(file, key)
            file.write(self._state)
            try:
                return self._complete(key)
            finally:
                self._state.spent = self.limit.spent
                file.write(self._state)

    def _resume(self, file: ReplayKeyFile, key: str) -> None:
        for record in self.store.replays(self._id, key=key):
            if record.outcome != "cancelled":
                self._replays[record.id] = record
        options = digest(self.changes.identity, [check.version for check in self.checks], self.until_fail)
        if self._replays:
            self._state = file.read()
        if self._state.options not in (None, options):
            raise ReplayRefused(
                f"The key {key!r} was used on this record with another model, prompt, parameter, check or "
                f"{option('until_fail')}. Give the same ones to see the stored result, or choose a new key."
            )
        self._state.options = options
        self.limit.spent = self._state.spent

    def _complete(self, key: str | None) -> ReplayResult:
        stored, calls_before = len(self._replays), self.limit.spent.calls
        if self._missing or self._unscored:
            self._run_trials(key)
        if not self._replays:
            raise ReplayRefused(f"Nothing was replayed. {self._stopped}")
        original, *samples = (ComparedRecord.load(self.store, id) for id in (self._id, *self._replays))
        self._add_similarity(original, [each for each in samples if each.record.id not in self._state.similarity])
        calls = self.limit.spent.calls - calls_before
        return self._compare(original, samples, sent=len(samples) - stored, calls=calls)

    @property
    def _missing(self) -> int:
        scores = self._state.evaluations
        verdicts = (verdict(record, scores[id]) for id, record in self._replays.items() if id in scores)
        return 0 if self.until_fail and False in verdicts else max(self.n - len(self._replays), 0)

    @property
    def _unscored(self) -> list[str]:
        return [id for id in (self._id, *self._replays) if id not in self._state.evaluations]

    def _run_trials(self, key: str | None) -> None:
        spec = None
        if self._missing:
            spec = self._plan(TrialSpec(self._make_call(key), self._definitions, self.original))
        # Replays that are compared with one another must all be scored by the same evaluators.
        evaluators = digest([(definition.name, definition.version) for definition in self._definitions])
        if evaluators != self._state.evaluators and (spec or (self._replays and self._unscored)):
            self._state.evaluators, self._state.evaluations = evaluators, {}
        if spec or self._replays:
            runner, total = self._runner, self._missing
            runner.run(lambda: self._work(spec), progress=self.progress, count=lambda: (runner.finished_trials, total))

    def _make_call(self, key: str | None) -> Call:
        """With no change, the recorded bytes are sent, unless they would add to a conversation at the provider."""
        exchange = self.store.exchange(self._id)
        is_needed = self.changes.needs_history or read_conversation_id(self.original.record.execution.params)
        if is_needed and not self.changes.params.keys() & HISTORY_PARAMS:
            exchange, _, self._missing_history = self._histories.load(exchange)
        record, settings = self.original.record, self.store.settings
        try:
            return plan_replay(record, exchange, settings, changes=self.changes, key=key, force=self.force)
        except ReplayRefused as refusal:
            if not self._missing_history:
                raise
            raise ReplayRefused(f"{self._missing_history} {refusal}", code=refusal.code) from None

    def _plan(self, spec: TrialSpec) -> TrialSpec | None:
        """Announce what is about to be spent. Gives None if the caps leave no room for even one replay."""
        judging = [spec._replace(call=None)] if self._id in self._unscored else []
        plan = self._runner.plan([[*judging, spec], *[[spec]] * (self._missing - 1)])
        if not self._runner.plan([[*judging, spec]]).batches:
            self._stopped = str(plan.refusal)
            return None
        if self.announce:
            likely, limit = plan.likely, self.limit
            cut_short = bool(plan.refusal) and not self.until_fail
            self.announce(Estimate(plan.batches, likely.calls, likely.usd, limit.max_calls, limit.max_cost, cut_short))
        return spec

    async def _work(self, spec: TrialSpec | None) -> None:
        try:
            await self._runner.gather(map(self._score, self._unscored))
            while spec and self._missing:
                await self._runner.gather(self._send(spec) for _ in range(1 if self.until_fail else self._missing))
        except Stopped as stop:
            self._stopped = str(stop)

    async def _score(self, id: str) -> None:
        self._state.evaluations[id] = await self._runner.score(self.store.reading(id), self._definitions)

    async def _send(self, spec: TrialSpec) -> None:
        # A provider's failure is a result here, since it may be the very thing that is being reproduced.
        trial = await self._runner.trial(spec, retry=None)
        record = trial.parsed.record
        self._replays[record.id], self._state.evaluations[record.id] = record, trial.evaluation

    def _add_similarity(self, original: ComparedRecord, samples: list[ComparedRecord]) -> None:
        if samples:
            texts = [sample.text for sample in samples]
            ids = [sample.record.id for sample in samples]
            scores, reason = similarities(
                original.text, texts, self.store.settings, limit=self.limit, about=[self._id, *ids]
            )
            self._state.similarity.update(zip(ids, scores, strict=True))
            self._state.no_similarity_reason = reason

    def _compare(
        self, original: ComparedRecord, samples: list[ComparedRecord], *, sent: int, calls: int
    ) -> ReplayResult:
        """Compare each replay with the original, by the scores of this run."""
        rescored, *samples = (
            sample.scored(self._state.evaluations.get(sample.record.id, Evaluation()))
            for sample in (original, *sorted(samples, key=lambda sample: (sample.record.created_at, sample.record.id)))
        )
        first = samples[0].record
        cautions = [Note("hazard", hazard.reason) for hazard in hazards_of(first.api, self.store.request(first.id))]
        if self._missing_history:
            cautions.append(Note("history_missing", f"{self._missing_history} The changes did not reach that part."))
        if not self.checks:
            changed = _changed_evaluators(original.record.evaluation, rescored.record.evaluation)
            cautions += [Note("evaluators_changed", text) for text in changed]
        replays = []
        for sample in samples:
            record = sample.record
            comparison = measure(rescored, sample, similarity=self._state.similarity[record.id])
            comparison = add_hints(comparison, cautions)
            passed = verdict(record, record.evaluation) if record.id in self._state.evaluations else None
            if passed and self.checks and not record.evaluation.scores:
                passed = None
                comparison = add_hints(comparison, [Note("no_check_applies", "No check applies to this answer.")])
            replays.append(Replay(record.id, comparison, record.evaluation.scores, passed))

        comparisons = [replay.comparison for replay in replays]
        answered = [sample for sample in samples if sample.ok]
        costs = [sample.record.cost.usd for sample in samples if sample.ok or sample.record.cost.usd is not None]
        summary = ReplaySummary(
            replays=len(samples),
            sent=sent,
            calls=calls,
            passed=sum(replay.passed is True for replay in replays),
            failed=sum(replay.passed is False for replay in replays),
            exact_matches=sum(comparison.same_answer for comparison in comparisons),
            distinct_answers=len({sample.answer_key for sample in answered}),
            errors=len(samples) - len(answered),
            degraded=sum(comparison.flagged_as_degraded for comparison in comparisons),
            mean_similarity=_mean(comparison.semantic_similarity_score for comparison in comparisons),
            no_similarity_reason=self._state.no_similarity_reason,
            mean_latency_ms=_mean(sample.record.timing.latency_ms for sample in answered),
            cost_usd=sum(filter(None, costs), Decimal(0)) if costs and None not in costs else None,
            total_cost_usd=self.limit.spent.usd,
            stopped=self._stopped,
        )
        return ReplayResult(original.record.id, tuple(replays), summary, rescored.record.evaluation.scores)


def _changed_evaluators(stored: Evaluation, today: Evaluation) -> Iterator[str]:
    versions = {score.name: score.version for score in stored.scores}
    for score in today.scores:
        if versions.get(score.name, score.version) != score.version:
            yield f"The evaluator {score.name} changed since the original was recorded. Today's scored both answers."


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 4) if known else None
