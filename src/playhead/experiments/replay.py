"""Send a record's request again, live, and compare the answers."""

import statistics
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from decimal import Decimal
from typing import Any

import msgspec

from playhead.errors import PlayheadError, ReplayRefused
from playhead.experiments.measure import measure
from playhead.experiments.plan import Changes, hazards_of, plan_replay
from playhead.experiments.receipt import Receipt, ReceiptFile, digest
from playhead.experiments.results import Replay, ReplayResult, Summary
from playhead.experiments.sample import Sample
from playhead.experiments.sending import Progress, send_all
from playhead.experiments.similarity import similarities
from playhead.ingest.store import Store, open_store
from playhead.record import Record

MAX_REPLAYS = 1000


def replay(
    record: Record | str = "last",
    *,
    n: int = 1,
    model: str | None = None,
    set: Mapping[str, Any] | None = None,
    key: str | None = None,
    force: bool = False,
    store: Store | None = None,
    progress: Progress | None = None,
) -> ReplayResult:
    """Send a record's request `n` times, at most 1000, and compare each answer with the recorded one.

    `record` is a record, an id, a unique prefix or "last". `model` is `provider/model`, or a model at the same
    provider. `set` changes parameters: a dotted name nests, and None removes. The same `key` on the same record
    gives the stored replays, and sends only those that are missing. `progress` is told how many calls are done, and
    how many there are.

    Raises `ReplayRefused` where a replay could not work, or, without `force`, would be unsafe.
    """
    if not 1 <= n <= MAX_REPLAYS:
        raise PlayheadError(f"Cannot replay {n} times. Choose a number from 1 to {MAX_REPLAYS}.")
    if key is not None and not (key.strip() and key.isprintable()):
        raise PlayheadError("A key must be a line of text, such as ticket-4711. Give one, or leave it out.")
    changes = Changes(model=model, params=dict(set or {}))
    with nullcontext(store) if store else open_store() as opened:
        run = _Run(opened, Sample.load(opened, record), changes, force=force, progress=progress)
        return run.fresh(n) if key is None else run.once(n, key)


class _Run:
    """One record, replayed with one set of changes."""

    def __init__(
        self, store: Store, original: Sample, changes: Changes, *, force: bool, progress: Progress | None
    ) -> None:
        self._store, self._original, self._changes = store, original, changes
        self._force, self._progress = force, progress

    def fresh(self, n: int) -> ReplayResult:
        samples, receipt = self._send(n), Receipt()
        self._add_similarity(samples, receipt)
        return self._result(samples, receipt, calls=n)

    def once(self, n: int, key: str) -> ReplayResult:
        original_id = self._original.record.id
        file = ReceiptFile(self._store.settings, original_id, key)
        changes = digest(self._changes.model, self._changes.params)
        with file.locked():
            stored = [record for record in self._store.replays(original_id, key=key) if record.outcome != "cancelled"]
            receipt = file.read() if stored else Receipt()
            if receipt.changes not in (None, changes):
                raise ReplayRefused(
                    f"The key {key!r} was used on this record with another --model or --set. "
                    "Give the same ones to see the stored result, or choose a new key."
                )
            if receipt.changes is None:
                receipt.changes = changes
                file.write(receipt)
            missing = max(n - len(stored), 0)
            samples = [Sample.load(self._store, record) for record in stored] + self._send(missing, key)
            if unmeasured := [sample for sample in samples if sample.record.id not in receipt.similarity]:
                self._add_similarity(unmeasured, receipt)
                file.write(receipt)
        return self._result(samples, receipt, calls=missing)

    def _send(self, count: int, key: str | None = None) -> list[Sample]:
        if not count:
            return []
        record, settings = self._original.record, self._store.settings
        exchange = self._store.exchange(record.id)
        call = plan_replay(record, exchange, settings, changes=self._changes, key=key, force=self._force)
        sent = send_all([call] * count, settings, progress=self._progress)
        return [Sample.load(self._store, exchange.id) for exchange in sent]

    def _add_similarity(self, samples: list[Sample], receipt: Receipt) -> None:
        scores, reason = similarities(self._original.text, [sample.text for sample in samples], self._store.settings)
        receipt.similarity.update(zip([sample.record.id for sample in samples], scores, strict=True))
        receipt.no_similarity_reason = reason

    def _result(self, samples: list[Sample], receipt: Receipt, *, calls: int) -> ReplayResult:
        samples = sorted(samples, key=lambda sample: (sample.record.created_at, sample.record.id))
        first = samples[0].record
        cautions = tuple(hazard.reason for hazard in hazards_of(first.api, self._store.request(first.id)))
        replays = []
        for sample in samples:
            comparison = measure(self._original, sample, similarity=receipt.similarity[sample.record.id])
            comparison = msgspec.structs.replace(comparison, hints=comparison.hints + cautions)
            replays.append(Replay(sample.record.id, comparison))
        summary = _summary(samples, replays, calls=calls, no_similarity_reason=receipt.no_similarity_reason)
        return ReplayResult(self._original.record.id, tuple(replays), summary)


def _summary(samples: list[Sample], replays: list[Replay], *, calls: int, no_similarity_reason: str | None) -> Summary:
    comparisons = [replay.comparison for replay in replays]
    answered = [sample for sample in samples if sample.ok]
    costs = [sample.record.cost.usd for sample in samples if sample.ok or sample.record.cost.usd is not None]
    return Summary(
        replays=len(samples),
        calls=calls,
        exact_matches=sum(comparison.same_answer for comparison in comparisons),
        distinct_answers=len({sample.answer_key for sample in answered}),
        errors=len(samples) - len(answered),
        degraded=sum(comparison.flagged_as_degraded for comparison in comparisons),
        mean_similarity=_mean(comparison.semantic_similarity_score for comparison in comparisons),
        no_similarity_reason=no_similarity_reason,
        mean_latency_ms=_mean(sample.record.timing.latency_ms for sample in answered),
        cost_usd=sum(filter(None, costs), Decimal(0)) if costs and None not in costs else None,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 4) if known else None
