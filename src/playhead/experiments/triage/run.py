"""Turn stored calls into a short list of the kinds of failure among them. It calls no model."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from playhead.errors import FilterError, Note, PlayheadError
from playhead.evaluators.checks import parse_check
from playhead.exchange import EPOCH
from playhead.experiments.triage.results import FailureGroup, Triage
from playhead.experiments.triage.search import Found, Observed, count_reads, find_groups
from playhead.experiments.triage.terms import TermReader
from playhead.experiments.triage.traffic import MOST_CALLS, Traffic, list_answers
from playhead.experiments.triage.wording import describe_failure, describe_group
from playhead.filters import parse_filter
from playhead.filters.parse import format_filter
from playhead.progress import Progress
from playhead.store.store import Store, store_or_default
from playhead.text import counted, short_id

_EXAMPLES = 3
_MOST_DEPENDENT = 3
_FINISHES = ("finish:length", "finish:content_filter")


def triage(
    filter: str | Sequence[str] = "",
    *,
    checks: str | Sequence[str] = (),
    sample: int = MOST_CALLS,
    store: Store | None = None,
    progress: Progress | None = None,
    may_read_files: bool = True,
) -> Triage:
    """Group the failed calls that `filter` selects by what they share.

    A call has failed if it fails one of `checks`. With none, it has if its thread got a thumb down, if it fails an
    evaluator, or if it ended in an error. Of more than `sample` calls, about that many are searched.
    """
    names = (checks,) if isinstance(checks, str) else tuple(checks)
    if sample < 1:
        raise PlayheadError(f"The sample cannot be {sample}. Give 1 or more.")
    with store_or_default(store) as store:
        definitions = [parse_check(name, store.settings, may_read_files=may_read_files) for name in names]
        traffic = Traffic(store, parse_filter(filter), definitions, sample, progress)
        return _Report(traffic, format_filter(filter), names, progress).make()


class _Report:
    def __init__(self, traffic: Traffic, filter: str, checks: tuple[str, ...], progress: Progress | None) -> None:
        self._traffic, self._filter, self._checks = traffic, filter, checks
        self._threads = traffic.observe()
        self._reader = TermReader(traffic, progress, count_reads(self._threads))

    def make(self) -> Triage:
        traffic = self._traffic
        found, dependent = find_groups(self._threads, self._reader.read, self._select)
        found += self._find_finishes(found)
        rest = set(traffic.rows).difference(*(traffic.select(each.terms)[0] for each in found))
        ungrouped = len(rest & traffic.failed)
        groups = [self._describe(each, ungrouped / max(len(rest), 1)) for each in found]
        groups.sort(key=lambda group: -group.failed)
        notes = list(self._list_notes(dependent))
        return Triage(
            summary=self._summarise(len(groups), ungrouped),
            groups=tuple(groups),
            filter=self._filter,
            checks=self._checks,
            records=traffic.total,
            checked=len(traffic.rows),
            failed=len(traffic.failed),
            ungrouped=ungrouped,
            sampled=len(traffic.rows) if traffic.is_sample else None,
            notes=tuple(note.text for note in notes),
            note_codes=tuple(note.code for note in notes),
        )

    def _select(self, terms: tuple[str, ...]) -> set[int]:
        traffic = self._traffic
        try:
            return {traffic.positions[traffic.rows[seq].thread] for seq in traffic.select(terms)[0]}
        except FilterError:  # The term is a piece of encoded data, which the index leaves out.
            return set()

    def _find_finishes(self, found: Sequence[Found]) -> list[Found]:
        """Answers that were cut short fail by that very fact, so they are a group only where no other explains them."""
        if not self._traffic.own:
            return []
        holders = {term: self._select((term,)) for term in _FINISHES}
        if not any(holders.values()):
            return []

        def read(positions: Sequence[int]) -> list[list[str]]:
            return [[term for term in _FINISHES if at in holders[term]] for at in positions]

        taken = set[int]().union(*(each.members for each in found))
        return find_groups(self._threads, read, self._select, without=taken, ranges=False).groups

    def _describe(self, found: Found, rest_rate: float) -> FailureGroup:
        traffic = self._traffic
        members, records = traffic.select(found.terms)
        failed = sorted(traffic.failed.intersection(members))
        terms = tuple(
            self._reader.quote(term, sorted(members)) if term.startswith(("request:", "answer:")) else term
            for term in found.terms
        )
        counts = {way: count for way, calls in traffic.failures.items() if (count := len(calls.intersection(members)))}
        examples = self._choose_examples(failed)
        subject = self._find_answer(examples[0])
        ids = traffic.read_ids([*examples, subject])
        threads = len({traffic.rows[seq].thread for seq in failed})
        began, ended = _to_time(found.began), _to_time(found.ended)
        is_direct = all(seq in traffic.own or seq in traffic.voted for seq in failed)
        is_run = len(steps := traffic.threads[traffic.positions[traffic.rows[subject].thread]]) > len(
            list_answers(steps)
        )
        target = "thread:" * is_run + short_id(ids.get(subject, ""))
        return FailureGroup(
            summary=describe_group(
                terms,
                failed=len(failed),
                checked=len(members),
                kind="calls" if len(members) == records else "sampled calls" if traffic.is_sample else "scored calls",
                failure=describe_failure(counts, self._checks),
                threads=None if is_direct else threads,
                rest_rate=rest_rate,
                began=began,
                ended=ended,
            ),
            filter=" ".join([self._filter, *terms]).strip(),
            terms=terms,
            records=records,
            checked=len(members),
            failed=len(failed),
            rate=round(len(failed) / len(members), 4),
            rest_rate=round(rest_rate, 4),
            threads=threads,
            failures=counts,
            began=began,
            ended=ended,
            p_value=float(f"{found.p_value:.2g}"),
            examples=tuple(ids[seq] for seq in examples if seq in ids),
            subject="thread:" * is_run + ids.get(subject, ""),
            command=shlex.join(
                # An error has no answer to explain. A replay shows whether it recurs.
                ["playhead", "replay", short_id(ids.get(subject, ""))]
                if traffic.rows[subject].outcome != "ok"
                else ["playhead", "explain", target, *(word for check in self._checks for word in ("--check", check))]
            ),
        )

    def _choose_examples(self, failed: Sequence[int]) -> list[int]:
        """Failed calls of middling size, from different threads and, where possible, different users."""
        traffic = self._traffic
        rows = sorted((traffic.rows[seq] for seq in failed), key=lambda row: row.tokens or 0)
        middle = rows[len(rows) // 2].tokens or 0
        commonest = max(traffic.failures.values(), key=lambda calls: len(calls.intersection(failed)))
        direct = traffic.own | traffic.voted
        rows.sort(
            key=lambda row: (row.seq not in commonest, row.seq not in direct, abs((row.tokens or 0) - middle), -row.seq)
        )
        by_thread = {row.thread: row for row in reversed(rows)}
        seen: Counter[object] = Counter()
        ranked = []
        for row in (row for row in rows if by_thread[row.thread] is row):
            ranked.append((seen[row.user or row.thread], row.seq))
            seen[row.user or row.thread] += 1
        return [seq for _, seq in sorted(ranked, key=lambda each: each[0])[:_EXAMPLES]]

    def _find_answer(self, seq: int) -> int:
        """The call at which this one's failure showed: itself, or a later step of its thread."""
        traffic, row = self._traffic, self._traffic.rows[seq]
        steps = traffic.threads[traffic.positions[row.thread]]
        later = steps[steps.index(row) :]
        return next((each.seq for each in later if each.seq in traffic.own or each.seq in traffic.voted), seq)

    def _summarise(self, groups: int, ungrouped: int) -> str:
        traffic = self._traffic
        failed, calls = len(traffic.failed), counted(len(traffic.rows), "sampled call" if traffic.is_sample else "call")
        if not traffic.total:
            return "No call matches the filter." if self._filter else "No call has been recorded yet."
        if not traffic.rows:
            return f"None of {counted(traffic.total, 'call')} could be checked."
        if not failed:
            return f"None of {calls} failed."
        if groups:
            held = "holds" if groups == 1 else "hold"
            return (
                f"{failed:,} of {calls} failed, and {counted(groups, 'group')} {held} {failed - ungrouped:,} of those."
            )
        if failed == len(traffic.rows):
            return f"{failed:,} of {calls} failed, so there are no others to compare them with."
        return f"{failed:,} of {calls} failed. Nothing that they share sets them apart by more than chance would."

    def _list_notes(self, dependent: Sequence[Found]) -> Iterator[Note]:
        traffic = self._traffic
        if traffic.is_sample:
            yield Note(
                "sampled",
                f"The filter selects {traffic.total:,} calls, so a random sample of their threads was searched."
                " A small group may be missed. Narrow the filter, as with since:1d, to search every call.",
            )
        elif unknown := traffic.total - len(traffic.rows):
            yield Note("unchecked", f"The check has no result for {counted(unknown, 'call')}, which are left out.")
        for name in traffic.partly_scored:
            yield Note(
                "partly_scored",
                f"Only some of these calls were scored with `{name}`, so its failures are left out. To group them,"
                " give it as the check, or use the filter that you scored.",
            )
        if traffic.rows and len(traffic.failed) == len(traffic.rows):
            yield Note("all_failed", "Give a filter that selects good calls too. Triage picks out the failed ones.")
        if traffic.rows and not (traffic.failed or self._checks or traffic.partly_scored):
            yield Note(
                "no_failures",
                "Triage needs thumbs down, failed evaluators or errors. Send feedback, or give a check to try.",
            )
        for each in dependent[:_MOST_DEPENDENT]:
            yield Note("dependent", _describe_dependent(each, self._threads))


def _describe_dependent(found: Found, threads: Sequence[Observed]) -> str:
    counts = Counter(threads[at].voter or threads[at].source or at for at in found.members if threads[at].outcome)
    origin = (
        "one user or session" if 2 * max(counts.values()) > counts.total() else f"{len(counts):,} users or sessions"
    )
    return (
        f"The calls under `{' '.join(found.terms)}` fail often, but mostly with {origin}, which is too few to tell"
        " a kind of failure from a habit."
    )


def _to_time(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else EPOCH + timedelta(microseconds=microseconds)
