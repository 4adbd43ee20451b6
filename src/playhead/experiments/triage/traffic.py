"""The calls that triage looks at: their threads, and which of them failed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from playhead.db import call_rows, feedback, records, scores
from playhead.db.call_rows import TriageRow
from playhead.db.filter_sql import where_listed, where_matching
from playhead.db.sql import groups
from playhead.errors import PlayheadError
from playhead.evaluators import Definition
from playhead.exchange import Exchange
from playhead.experiments.score.stored import check_stored
from playhead.experiments.triage.ranges import Observed
from playhead.filters import Filter, parse_filter
from playhead.progress import Progress
from playhead.record import Record
from playhead.scoring.runs import has_passed
from playhead.store.loading import load_exchanges
from playhead.store.store import Store
from playhead.wire import APIS

MOST_CALLS = 100_000
_MOST_UNSEEN_FAILURES = 5
"""How many failures the calls that `score` was not run on may be expected to hide. So few cannot make a group."""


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
        self.partly_scored: list[str] = []
        """The evaluators whose retroactive scores are left out, since too many of these calls have none."""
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
        by_user, voters, observed = bool(self.voted), self._read_voters(), []
        for steps in self.threads:
            first, answers, outcome = steps[0], list_answers(steps), 0.0
            if first.seq in self.failures.get("feedback", ()):
                outcome = 1
            if not self.own.isdisjoint(row.seq for row in steps):
                # A share, since a long thread would otherwise fail more often than a short one by chance alone.
                shares = (sum(row.seq in self.own for row in part) / len(part) for part in (steps, answers))
                outcome = max(outcome, *shares)
            # The length and the time of an answer that was cut short, or timed out, are no cause of that.
            tokens = max([(row.input_tokens if row.seq in self.own else row.tokens) or 0 for row in steps]) or None
            latency = max([0 if row.seq in self.own else row.latency or 0 for row in steps]) or None
            source = (by_user and first.user) or (first.session and ("session", first.session)) or None
            voter = voters.get(first.thread)
            observed.append(Observed(outcome, source, len(answers), first.created, tokens, latency, voter))
        return observed

    def _select(self, terms: tuple[str, ...]) -> tuple[list[int], int]:
        """The calls here that have these terms, and how many the whole filter selects. The store alone decides."""
        wanted = Filter((*self._filter.terms, *parse_filter(" ".join(terms)).terms))
        with self._store.database.reading() as connection:
            return call_rows.find_among(connection, where_listed(wanted), self._numbers)

    def load(self, numbers: Sequence[int]) -> Iterator[tuple[int, Record, Exchange]]:
        """The summaries and exchanges, leaving out any that are damaged or were erased meanwhile."""
        summaries = dict(self._read_summaries(numbers))
        seqs = {record.id: seq for seq, record in summaries.items()}
        for record, exchange in load_exchanges(self._store.database, list(summaries.values())):
            if not isinstance(exchange, Exception):
                yield seqs[record.id], record, exchange

    def read_ids(self, numbers: Sequence[int]) -> dict[int, str]:
        return {seq: record.id for seq, record in self._read_summaries(numbers)}

    def _read_summaries(self, numbers: Sequence[int]) -> Iterator[tuple[int, Record]]:
        for group in groups(numbers):
            with self._store.database.reading() as connection:
                summaries = list(records.read_summaries(connection, group))
            yield from summaries

    def _read_voters(self) -> dict[int, str]:
        """For each thread that one named person alone voted down, that name."""
        if not self.voted:
            return {}
        with self._store.database.reading() as connection:
            found = feedback.read(connection, self.voted)
        names: defaultdict[int, set[str | None]] = defaultdict(set)
        for seq, votes in found.items():
            names[self.rows[seq].thread].update(vote.by for vote in votes if vote.value == "down")
        return {thread: name for thread, each in names.items() if len(each) == 1 and (name := each.pop())}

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
        scored -= self._find_partly_scored() if scored else set()
        self.own, self.voted = errors | scored, votes and (self._find("feedback:down") or votes)
        self.failures = {"feedback": votes, "evaluator": self._spread(scored), "error": self._spread(errors)}

    def _find_partly_scored(self) -> set[int]:
        """The calls that failed only where `score` was run on part of the traffic, which would look like a group."""
        given, failed = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        with self._store.database.reading() as connection:
            for seq, score in scores.scan_retroactive(connection):
                if seq in self.rows:
                    given[score.name].add(seq)
                    if score.passed is False:
                        failed[score.name].add(seq)
        if not failed:
            return set()
        answers = {row.seq for steps in self.threads for row in list_answers(steps) if row.outcome == "ok"}

        def is_partial(name: str) -> bool:
            unscored = (
                seq
                for seq, record in self._read_summaries(sorted(answers - given[name]))
                if not APIS[record.api].is_embedding and all(each.name != name for each in record.evaluation.scores)
            )
            most = _MOST_UNSEEN_FAILURES * len(given[name]) // len(failed[name])
            return next(islice(unscored, most, None), None) is not None

        names = self.partly_scored = sorted(filter(is_partial, failed))
        return {
            seq
            for seq, record in self._read_summaries(sorted(set[int]().union(*(failed[name] for name in names))))
            if all(it.name in names and it.retroactive is True for it in record.evaluation.scores if it.passed is False)
        }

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
        """Check the final answers, and keep only those with a known result and the steps that led to them."""
        numbers = sorted(row.seq for steps in self.threads for row in list_answers(steps))
        seqs: dict[str, int] = {}

        def read() -> Iterator[Record]:
            for seq, record in self._read_summaries(numbers):
                seqs[record.id] = seq
                yield record

        known: set[int] = set()
        for done, (record, evaluation) in enumerate(check_stored(self._store, read(), checks), 1):
            seq = seqs.pop(record.id)
            if (passed := has_passed(evaluation)) is not None:
                known.add(seq)
            if passed is False:
                self.own.add(seq)
            if progress:
                progress(done, len(numbers))
        if not known and (judges := [check.name for check in checks if check.type == "judge"]):
            raise PlayheadError(
                f"Triage calls no model, and none of these calls has a score from {judges[0]!r}."
                " Run `playhead score` with the same filter and check first.",
                code="not_scored",
            )
        self.failures = {"check": self._spread(self.own)}
        known = self._spread(known)
        self.rows = {seq: row for seq, row in self.rows.items() if seq in known}
        self._numbers = set(self.rows)
        self._group_threads()


def list_answers(steps: Sequence[TriageRow]) -> Sequence[TriageRow]:
    """A thread's final answers, or all these steps if the filter left those out."""
    return steps if len(steps) == 1 else [row for row in steps if row.is_final] or steps
