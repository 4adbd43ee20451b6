"""Find what a tool call would get: in the fork's own thread, in runs of its program, or in the user's other threads."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from playhead.conversation import ToolCall
from playhead.errors import RecordNotFound
from playhead.experiments.forks.quotes import list_texts
from playhead.experiments.forks.recorded import RecordedRun, Result, key_of
from playhead.experiments.forks.spec import Unknowable
from playhead.filters import Filter, Term
from playhead.filters.folding import words_of
from playhead.store.store import Store
from playhead.threads.thread import Step, load_thread

MOST_COMPARED = 200
"""Of a call that is made more often than this, only the latest results are compared."""
_MOST_SEARCHED = 20_000
_MOST_PHRASES, _MOST_WORDS = 3, 12


class Source(NamedTuple):
    """A recorded tool call: the step that made it, and its index among that step's calls."""

    run: RecordedRun
    step: Step
    at: int

    @property
    def result(self) -> Result | None:
        return self.run.results(self.step)[self.at]

    @property
    def hands_off(self) -> bool:
        return self.run.calls(self.step)[self.at] in self.run.handoffs(self.step)


class ResultFinder:
    """Never makes a result up, and never chooses among results that disagree. With no store, it borrows none."""

    def __init__(self, run: RecordedRun, store: Store | None = None) -> None:
        self._run, self._store = run, store
        self._others: dict[Hashable, list[Source]] = {}
        self._runs: dict[str, RecordedRun] = {}
        self.seen = defaultdict[Hashable, list[Result]](list)
        """What the real tools gave when the program ran again."""

    def find_own(self, call: ToolCall, start: int, used: Collection[tuple[int, int]]) -> Source | None:
        """The thread's own call of this kind: the next from step `start` on, or any if all had one result."""
        made = [Source(self._run, *each) for each in self._run.made.get(key_of(call), ())]
        on_branch = {step.number for step in self._run.steps}
        for each in made:
            if each.step.number >= start and each.step.number in on_branch and (each.step.number, each.at) not in used:
                return each
        return _require_agreement(call, [each for each in made if each.result])

    def find_seen(self, call: ToolCall) -> Result | None:
        results = self.seen.get(key_of(call), [])
        if len({each.identity for each in results}) > 1:
            raise _disagreement(call)
        return results[0] if results else None

    def borrow(self, call: ToolCall) -> Source | None:
        return _require_agreement(call, self.list_others(call))

    def list_others(self, call: ToolCall) -> list[Source]:
        """The same call in other threads with the same user label, newest first."""
        if self._store is None:
            return []
        if (key := key_of(call)) not in self._others:
            self._others[key] = list(islice(self._search(self._store, call), MOST_COMPARED))
        return self._others[key]

    def _search(self, store: Store, call: ToolCall) -> Iterator[Source]:
        user, key = self._run.thread.final.record.user, key_of(call)
        phrases = [text for text in list_texts(call.arguments) if text.isprintable() and _is_phrase(text)]
        terms = [Term("text", "=", text) for text in phrases[:_MOST_PHRASES]]
        terms.append(Term("user", "=", "*", negated=True) if user is None else Term("user", "=", user))
        own = {step.record.id for step in self._run.thread.steps}
        for record in store.find(Filter(tuple(terms)), limit=_MOST_SEARCHED):
            uses = record.response.tool_calls if record.response else ()
            if record.id in own or record.user != user or not any(use.name == call.name for use in uses):
                continue
            for at in [at for at, use in enumerate(uses) if key_of(use) == key]:
                try:
                    run = self._open(store, record.id)
                    source = Source(run, run.thread.find_step(record.id), at)
                    if source.result:
                        yield source
                except (RecordNotFound, Unknowable):
                    continue

    def _open(self, store: Store, id: str) -> RecordedRun:
        if id not in self._runs:
            run = RecordedRun(store, load_thread(store, id), cached=2)
            self._runs |= {step.record.id: run for step in run.thread.steps}
        return self._runs[id]


def _is_phrase(text: str) -> bool:
    return 0 < len(words_of(text)) <= _MOST_WORDS


def _require_agreement(call: ToolCall, sources: list[Source]) -> Source | None:
    if len({result.identity for each in sources if (result := each.result)}) > 1:
        raise _disagreement(call)
    return sources[0] if sources else None


def _disagreement(call: ToolCall) -> Unknowable:
    return Unknowable(f"The recorded results of {call.name[:100]} disagree for these arguments.", "tool_not_recorded")
