"""Run each scenario's search for losing slices on the store's records and real replays, and report what it finds."""

import asyncio
import contextlib
import functools
import sys
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence

from msgspec.structs import replace

from playhead.db.search import extract_reply_text, extract_request_text
from playhead.errors import FilterError, Note, RecordNotFound
from playhead.experiments.impact.losses import FEWEST_RECORDS, MOST_PAIRS, LosingSlice, LossSearch
from playhead.experiments.impact.pairs import ReplayedPair
from playhead.experiments.impact.requests import RequestPlanner, SampledRecord, ScenarioSample
from playhead.experiments.impact.results import SliceImpact
from playhead.experiments.impact.verdict import Assessment
from playhead.experiments.replay_keys import digest
from playhead.experiments.slices import list_label_terms, list_text_terms
from playhead.experiments.stats import FALSE_ALARMS
from playhead.filters.parse import format_filter, format_term
from playhead.store.store import Store
from playhead.text import counted, short_id

_POOL = 200
"""A term is a candidate if it recurs among at least this many of the scenario's records."""

MakePairs = Callable[[ScenarioSample, list[tuple[SampledRecord, int]]], Awaitable[list[ReplayedPair] | None]]
"""Makes a pair of each record, given with the number of its repeat. Gives None if the run was stopped."""


class ScenarioSlices:
    """One scenario's search. Its pairs are kept apart from the scenario's, which are a fair sample."""

    def __init__(
        self,
        store: Store,
        planner: RequestPlanner,
        filter: str | Sequence[str],
        group: ScenarioSample,
        pairs: Sequence[ReplayedPair],
        *,
        margin: float,
        scenarios: int,
        is_worse: bool,
    ) -> None:
        self._store, self._planner, self._group, self._margin = store, planner, group, margin
        self._pairs = list(pairs)
        self._subjects = {subject.parsed.record.id: subject for subject in group.subjects}
        self._matched: dict[tuple[str, ...], int] = {}
        self._terms: dict[str, list[str]] = {}
        scenario, given = format_term("scenario", group.stratum.name), format_filter(filter)
        self._filter = given if f" {scenario} " in f" {given} " else f"{given} {scenario}".strip()
        # In the sample's order, and not that of the answers, so that a resumed run takes the same steps.
        deltas = _list_deltas(pairs)
        deltas = {id: deltas[id] for id in self._subjects if id in deltas}
        self._search = LossSearch(
            deltas, self._read_terms, self._select, margin=margin, scenarios=scenarios, is_worse=is_worse
        )

    async def run(self, make_pairs: MakePairs) -> None:
        steps = self._search.run()
        while (ids := await asyncio.to_thread(next, steps, None)) is not None:
            repeats = Counter(pair.record.id for pair in self._pairs)
            if (made := await make_pairs(self._group, [(self._subjects[id], repeats[id]) for id in ids])) is None:
                return
            self._pairs += made
            deltas = _list_deltas(made)
            for id in filter(deltas.__contains__, ids):
                self._search.deltas.setdefault(id, []).extend(deltas[id])

    def list_results(self) -> list[SliceImpact]:
        return [self._assess(each) for each in self._search.slices]

    def list_notes(self) -> Iterator[Note]:
        if ids := self._search.unexplained:
            examples = " and ".join(map(short_id, ids[:2]))
            yield Note(
                "unexplained_losses",
                f'In "{self._group.stratum.name}", {len(ids):,} records lose, such as {examples}. Replays have not '
                "shown that to be chance, and no filter is known to describe them.",
            )

    def _assess(self, found: LosingSlice) -> SliceImpact:
        pairs = [pair for pair in self._pairs if pair.record.id in found.members]
        sample = ScenarioSample(self._group.stratum, [self._subjects[id] for id in found.members])
        figures = Assessment(sample, pairs, confidence=1 - FALSE_ALARMS, margin=self._margin).result()
        fall = f"The score fell by {-(figures.score_delta.mean or 0):.2f} in {counted(figures.records, 'record')}"
        proof = "and fresh replays confirmed it" if found.is_confirmed else "but too few fresh replays could test it"
        return SliceImpact(
            scenario=figures.name,
            name=" ".join(found.terms),
            filter=" ".join([self._filter, *found.terms]),
            records=figures.records,
            matched=self._matched[found.terms],
            verdict="worse" if found.is_confirmed else "inconclusive",
            reason=f"{fall}, {proof}.",
            score_delta=figures.score_delta,
            worst=figures.worst,
        )

    def _select(self, terms: tuple[str, ...]) -> list[str]:
        """The store says which records match, so a slice counts just what its filter lists."""
        filter, stratum = " ".join([self._filter, *terms]), self._group.stratum
        try:
            ids, self._matched[terms] = self._planner.select(filter, stratum.name)
        except FilterError:  # The run's own filter left no room for more terms.
            return []
        # The order is random, and yet little changed by calls that arrive before a run is resumed.
        ids.sort(key=digest)
        further = tuple(id for id in ids if id not in self._subjects)[:MOST_PAIRS]
        planned = self._planner.plan_group(replace(stratum, candidates=further))
        self._subjects |= {subject.parsed.record.id: subject for subject in planned.subjects}
        return [id for id in ids if id in self._subjects]

    def _read_terms(self, id: str) -> list[str]:
        if id not in self._terms:
            self._terms[id] = [sys.intern(term) for term in self._load_terms(id) if term not in self._rare_terms]
        return self._terms[id]

    @functools.cached_property
    def _rare_terms(self) -> set[str]:
        """The terms of losing records that hardly recur, such as order numbers, which would fit any loss perfectly."""
        terms = {term for id, deltas in self._search.deltas.items() if sum(deltas) < 0 for term in self._load_terms(id)}
        pool = self._group.stratum.candidates[: max(_POOL, self._group.sampled + self._group.unaffected)]
        counts = Counter(term for id in pool for term in terms.intersection(self._load_terms(id)))
        return {term for term in terms if counts[term] < FEWEST_RECORDS}

    def _load_terms(self, id: str) -> list[str]:
        """A record's terms, the most telling first. A search for text covers the stored answer, so these do too."""
        with contextlib.suppress(RecordNotFound):
            parsed, exchange = self._store.reading(id), self._store.exchange(id)
            question = parsed.conversation.last_question.strip()
            # Retrieved documents often come before the question, in the same message.
            texts = [question.rpartition("\n")[2], extract_request_text(exchange.request)]
            reply = extract_reply_text(exchange, parsed.answer)
            words = [term for text in (*texts, reply) for term in list_text_terms(text)]
            return list(dict.fromkeys([*list_label_terms(parsed.record), *words]))
        return []


def _list_deltas(pairs: Sequence[ReplayedPair]) -> dict[str, list[float]]:
    deltas = defaultdict(list)
    for pair in pairs:
        if score := pair.score:
            deltas[pair.record.id].append(score[1] - score[0])
    return deltas
