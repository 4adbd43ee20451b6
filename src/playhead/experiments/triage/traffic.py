"""The calls that triage looks at: their threads, and which of them failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import tee

from msgspec.structs import replace

from playhead.db import call_rows, records
from playhead.db.call_rows import TriageRow
from playhead.db.filter_sql import where_listed, where_matching
from playhead.errors import PlayheadError
from playhead.evaluators import Definition
from playhead.exchange import Exchange
from playhead.experiments.score.stored import check_stored
from playhead.experiments.triage.ranges import Observed
from playhead.filters import Filter, parse_filter
from playhead.progress import Progress
from playhead.record import Record
from playhead.store.loading import load_exchanges
from playhead.store.store import Store

MOST_CALLS = 100_000
_LOADED = 200


class Traffic:
    """The calls that a filter selects, or a sample of their threads. Calls are named by their sequence numbers."""

    def __init__(
        self, store: Store, filter: Filter, checks: Sequence[Definition], most: int, progress: Progress | None
    ) -> None:
        self._store, self._filter = store, filter
        self.total = store.count(filter)
        self.is_sample = self.total > most
        self.rows: dict[int, TriageRow] = {}
        self.failures: dict[str, set[int]] = {}
        """The calls that count as failed, by the way in which they did."""
        self.own: set[int] = set()
        """The calls that failed an evaluator, a check or with an error, themselves."""
        self.voted: set[int] = set()
        self.threads: list[list[TriageRow]] = []
        self.select = lru_cache(maxsize=16)(self._select)
        if self.total:
            with store.database.reading() as connection:
                rows = call_rows.read_rows(connection, where_listed(filter), most / self.total)
                self.rows = {row.seq: row for row in rows}
            self._numbers = set(self.rows)
            self._group_threads()
            if checks:
                self._run_checks(checks, progress)
            else:
                self._read_failures()
        self.failed = set[int]().union(*self.failures.values())
        self.positions = {steps[0].thread: at for at, steps in enumerate(self.threads)}

    def observe(self) -> list[Observed]:
        """Each thread as the search takes it."""
        # Votes are a person's habit. Other failures depend on each other only within a session.
        by_user, observed = bool(self.voted), []
        for steps in self.threads:
            first, answers, outcome = steps[0], list_answers(steps), 0.0
            sound = steps
            if first.seq in self.failures.get("feedback", ()):
                outcome = 1
            if not self.own.isdisjoint(row.seq for row in steps):
                # A share, since a long thread would otherwise fail more often than a short one by chance alone.
                shares = (sum(row.seq in self.own for row in part) / len(part) for part in (steps, answers))
                outcome = max(outcome, *shares)
                sound = [row for row in steps if row.outcome == "ok"]  # A timeout's latency is no cause of it.
            tokens = max([row.tokens or 0 for row in steps]) or None
            latency = max([row.latency or 0 for row in sound], default=0) or None
            source = (by_user and first.user) or (first.session and ("session", first.session)) or None
            observed.append(Observed(outcome, source, len(answers), first.created, tokens, latency))
        return observed

    def _select(self, terms: tuple[str, ...]) -> tuple[list[int], int]:
        """The calls here that have these terms, and how many the whole filter selects. The store alone decides."""
        wanted = Filter((*self._filter.terms, *parse_filter(" ".join(terms)).terms))
        with self._store.database.reading() as connection:
            return call_rows.find_among(connection, where_listed(wanted), self._numbers)

    def load(self, numbers: Sequence[int]) -> Iterator[tuple[int, Record, Exchange]]:
        """The summaries and exchanges, leaving out any that are damaged or were erased meanwhile."""
        for summaries in self._read_summaries(numbers):
            loaded = load_exchanges(self._store.database, summaries.values())
            for seq, (record, exchange) in zip(summaries, loaded, strict=True):
                if isinstance(exchange, Exchange):
                    yield seq, record, exchange

    def read_ids(self, numbers: Sequence[int]) -> dict[int, str]:
        with self._store.database.reading() as connection:
            return call_rows.read_ids(connection, numbers)

    def _read_summaries(self, numbers: Sequence[int]) -> Iterator[dict[int, Record]]:
        for start in range(0, len(numbers), _LOADED):
            with self._store.database.reading() as connection:
                summaries = dict(records.read_summaries(connection, numbers[start : start + _LOADED]))
            yield summaries

    def _group_threads(self) -> None:
        threads = defaultdict(list)
        for row in self.rows.values():
            threads[row.thread].append(row)
        self.threads = list(threads.values())

    def _find(self, term: str) -> set[int]:
        with self._store.database.reading() as connection:
            return set(call_rows.find_among(connection, where_matching(parse_filter(term)), self._numbers)[0])

    def _read_failures(self) -> None:
        errors = {seq for seq, row in self.rows.items() if row.outcome in ("error", "interrupted")}
        scored, votes = self._find("failed:*"), self._find("thread_feedback:down")
        self.own, self.voted = errors | scored, votes and (self._find("feedback:down") or votes)
        self.failures = {"feedback": votes, "evaluator": self._spread(scored), "error": self._spread(errors)}

    def _spread(self, failed: set[int]) -> set[int]:
        """These calls, and the steps that led to any of them that is a final answer."""
        spread = set(failed)
        for steps in self.threads if failed else ():
            has_failed = False
            for row in reversed(steps):
                if row.is_final:
                    has_failed = row.seq in failed
                elif has_failed:
                    spread.add(row.seq)
        return spread

    def _run_checks(self, checks: Sequence[Definition], progress: Progress | None) -> None:
        """Score the calls, and keep only those with a known result and the steps of their threads."""
        answers = {row.seq for steps in self.threads for row in list_answers(steps)}
        numbers = sorted(self.rows if any(check.steps for check in checks) else answers)
        results: dict[str, dict[int, bool]] = {check.name: {} for check in checks}
        # Each step is scored by itself here, since the threads are known already.
        by_step, on_steps = [replace(each, steps=None) for each in checks], {each.name for each in checks if each.steps}
        listed, scored_too = tee(each for batch in self._read_summaries(numbers) for each in batch.items())
        checked = check_stored(self._store, (record for _, record in scored_too), by_step)
        for done, ((seq, _), (_, evaluation)) in enumerate(zip(listed, checked, strict=True), 1):
            for score in evaluation.scores:
                if score.passed is not None and (score.name in on_steps or seq in answers):
                    results[score.name][seq] = score.passed
            if progress:
                progress(done, len(numbers))
        known: set[int] = set()
        for check in checks:
            passed = results[check.name]
            if check.type == "judge" and not passed:
                raise PlayheadError(
                    f"Triage calls no judge, and none of these calls has a score from {check.name!r}."
                    " Run `playhead score` with the same filter and check first.",
                    code="not_scored",
                )
            for steps in self.threads if check.steps == "any" else ():
                scored = [row.seq for row in steps if row.seq in passed]
                passed |= dict.fromkeys(scored, any(passed[seq] for seq in scored))
            known.update(passed)
            self.own.update(seq for seq, has_passed in passed.items() if not has_passed)
        self.failures = {"check": self._spread(self.own)}
        known = self._spread(known)
        self.rows = {seq: row for seq, row in self.rows.items() if seq in known}
        self._numbers = set(self.rows)
        self._group_threads()


def list_answers(steps: Sequence[TriageRow]) -> Sequence[TriageRow]:
    """A thread's final answers, or all these steps if the filter left those out."""
    return steps if len(steps) == 1 else [row for row in steps if row.is_final] or steps
