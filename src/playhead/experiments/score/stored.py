"""Score stored calls as far as that needs no model. `score` and `triage` both do it here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from msgspec.structs import replace

from playhead.evaluators import Definition, applies, evaluation_of, quick_score
from playhead.evaluators.definition import unknown_score
from playhead.evaluators.python import PythonRunner, find_version
from playhead.exchange import Exchange
from playhead.record import Evaluation, Record, Score
from playhead.scoring.runs import score_run_now
from playhead.store.derive import complete_record
from playhead.store.loading import load_exchanges
from playhead.store.store import Store
from playhead.threads.history import read_whole
from playhead.threads.thread import load_thread
from playhead.wire.parse import ParsedCall

_BATCH = 500
_READ_ONLY_THE_ANSWER = ("contains", "regex", "max_length", "json", "non_empty", "not_truncated", "not_refused")


def check_stored(
    store: Store, records: Iterable[Record], definitions: Sequence[Definition]
) -> Iterator[tuple[Record, Evaluation]]:
    """Each summary, in order, with the scores of the evaluators that apply to it. Nothing is sent or saved.

    A stored score of the evaluator's present version is used again. A judge that has given none gives null.
    An `any:` check scores a final answer by the steps that led to it, and does not apply to other calls.
    """
    versions = [find_version(each, store.settings.root) for each in definitions]
    records, on_steps = iter(records), any(each.steps for each in definitions)
    needs_request = any(each.where or each.type not in _READ_ONLY_THE_ANSWER for each in definitions)
    with closing(_LocalScorer(store)) as scorer:
        while batch := list(islice(records, _BATCH)):
            found = {
                record.id: [find_stored(record, *each) for each in zip(definitions, versions, strict=True)]
                for record in batch
            }
            lacking = [record for record in batch if record.outcome == "ok" and None in found[record.id]]
            links = store.links(record.id for record in lacking) if on_steps else {}
            for record, exchange in load_exchanges(store.database, lacking):
                parsed = None
                if isinstance(exchange, Exchange):
                    parsed = complete_record(record, exchange if needs_request else replace(exchange, request=b""))
                is_final = record.id not in links or links[record.id].is_final
                for at, definition in enumerate(definitions):
                    if found[record.id][at] is None and (is_final or not definition.steps):
                        found[record.id][at] = (
                            scorer.score(definition, parsed) if parsed else unknown_score(definition, str(exchange))
                        )
            for record in batch:
                yield record, evaluation_of(filter(None, found[record.id]))


def find_stored(record: Record, definition: Definition, version: str) -> Score | None:
    """The pass or failure that this version of the evaluator has given the record."""
    for score in record.evaluation.scores:
        if score.name == definition.name and score.version == version and score.passed is not None:
            return score
    return None


def read_steps(store: Store, final: ParsedCall) -> list[ParsedCall]:
    """The calls that led to an answer, with the answer's own."""
    thread = load_thread(store, final.record.id)
    led = thread.branch(next(step for step in thread.steps if step.record.id == final.record.id))
    return [final if step.record.id == final.record.id else store.reading(step.record.id) for step in led]


class _LocalScorer:
    """Runs rules and Python functions."""

    def __init__(self, store: Store) -> None:
        self._store, self._python = store, PythonRunner(store.settings.root)

    def close(self) -> None:
        self._python.close()

    def score(self, definition: Definition, parsed: ParsedCall) -> Score | None:
        if not applies(definition, parsed, sampled=False):
            return None
        if definition.type == "judge":
            return unknown_score(definition, "The judge has not scored this call.")
        if definition.steps:
            return score_run_now(self._score_call, read_steps(self._store, parsed), parsed, [definition]).scores[0]
        return self._score_call(definition, parsed)

    def _score_call(self, definition: Definition, parsed: ParsedCall) -> Score:
        if definition.reads_history:
            parsed, _ = read_whole(self._store, parsed)
        return self._python.score(definition, parsed) if definition.slow else quick_score(definition, parsed)
