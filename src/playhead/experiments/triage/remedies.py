"""For each thing that a group's calls may share, how to send one of them without it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from playhead.experiments.explain.passages import Passage, find_passages
from playhead.experiments.explain.recipes.select import compare_recipes
from playhead.experiments.request import Changes, plan_replay
from playhead.filters import parse_filter
from playhead.filters.terms import has_phrase
from playhead.gateway import Call
from playhead.record import Record
from playhead.store.store import Store
from playhead.text import clipped, one_line
from playhead.threads.history import HistoryReader
from playhead.wire.apis.base import SYSTEM_ROLES
from playhead.wire.editing import LocatedRequest
from playhead.wire.json_values import unescape_json

_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]*)\s[^<>]{0,500}>")
_LONGEST_QUOTE = 200
_MORE_ROOM = 4


class Remedied(NamedTuple):
    call: Call
    removed: tuple[str, ...] = ()
    """The passages that it lacks."""


class Remedy(NamedTuple):
    """A change that takes one suspect out of a call. `apply` gives None for a call that it cannot change."""

    kind: Literal["passage", "model", "recipe", "limit"]
    suspect: str
    without: str
    """Words for the changed calls, such as `without it`."""
    apply: Callable[[Record], Remedied | None]
    options: tuple[str, ...] = ()
    """The options of `replay` and `impact` that make the change, if there are any."""


class Remedies:
    """Makes remedies. Their `apply` raises `ReplayRefused` for a call that may not be sent again."""

    def __init__(self, store: Store) -> None:
        self._store, self._histories = store, HistoryReader(store)

    def replay(self, record: Record, changes: Changes | None = None) -> Call:
        exchange, _, _ = self._histories.load(self._store.exchange(record.id))
        return plan_replay(record, exchange, self._store.settings, changes=changes or Changes())

    def for_term(self, text: str, others: Sequence[Record]) -> Remedy | None:
        """The remedy for one term of a group's filter. `others` are good calls that lack it."""
        term = parse_filter(text).terms[0]
        if term.field == "request":
            return self._remove_document(str(term.value))
        if text == "finish:length":
            return Remedy("limit", "the limit on output tokens", f"with {_MORE_ROOM} times the room", self._make_room)
        if term.field in ("model", "provider") and others:
            model = Counter(map(_name_model, others)).most_common(1)[0][0]
            suspect, changes = f"the {term.field} `{term.value}`", Changes(model=model)
            return Remedy(
                "model", suspect, f"on `{model}`", lambda each: Remedied(self.replay(each, changes)), ("--model", model)
            )
        if term.field in ("release", "version") and others:
            suspect = f"what the {term.field} `{term.value}` changed in the request"
            return Remedy("recipe", suspect, "with that undone", lambda each: self._borrow_recipe(each, others))
        return None

    def remove_passages(self, texts: Sequence[str]) -> Remedy:
        def apply(record: Record) -> Remedied | None:
            return self._remove(record, lambda _, leaves: [each for each in leaves if each.text in texts])

        return Remedy("passage", quote(texts), "without it", apply)

    def _remove_document(self, phrase: str) -> Remedy:
        def choose(call: Call, leaves: Sequence[Passage]) -> list[Passage]:
            holders = [each for each in leaves if has_phrase(unescape_json(each.text), phrase)]
            # A label such as `source=archive` stands for its document. An instruction stands only for itself.
            blocks = {each.group for each in holders if each.role and each.role not in SYSTEM_ROLES}
            tagged = "\n".join(_list_tagged(call, phrase))
            return [each for each in leaves if each in holders or each.group in blocks or each.text in tagged]

        return Remedy("passage", f"the text around `{phrase}`", "without it", lambda each: self._remove(each, choose))

    def _remove(self, record: Record, choose: Callable[[Call, Sequence[Passage]], list[Passage]]) -> Remedied | None:
        call = self.replay(record)
        found = find_passages(call, record.id)
        chosen = set(choose(call, found.leaves))
        off = [at for at, each in enumerate(found.leaves) if each in chosen]
        return Remedied(found.apply(call, off), tuple(found.leaves[at].text for at in off)) if off else None

    def _make_room(self, record: Record) -> Remedied | None:
        tokens = record.usage.output_tokens
        return Remedied(self.replay(record, Changes(params={"max_tokens": _MORE_ROOM * tokens}))) if tokens else None

    def _borrow_recipe(self, record: Record, others: Sequence[Record]) -> Remedied | None:
        if not (other := find_counterpart(record, others)):
            return None
        diffs = compare_recipes(self._store, record.id, against=other.id, force=False)
        diff = diffs.forward if diffs.forward.parts else diffs.backward
        if not (diff and diff.parts):
            return None
        return Remedied(diff.call(frozenset(() if diff.subject_is == "new" else range(len(diff.parts)))))


def find_counterpart(record: Record, others: Sequence[Record]) -> Record | None:
    """The call that does the same job, and is nearest in time, if possible before this one."""
    alike = (each for each in others if (each.prompt.name, each.scenario) == (record.prompt.name, record.scenario))
    return min(
        alike,
        key=lambda each: (
            _name_model(each) != _name_model(record),
            each.created_at > record.created_at,
            abs(each.created_at - record.created_at),
        ),
        default=None,
    )


def quote(texts: Sequence[str]) -> str:
    return " and ".join(f'"{clipped(one_line(text), _LONGEST_QUOTE)}"' for text in texts)


def _name_model(record: Record) -> str:
    return f"{record.execution.provider}/{record.execution.resolved_model}"


def _list_tagged(call: Call, phrase: str) -> Iterator[str]:
    """The content of each element whose opening tag holds the phrase."""
    for part in LocatedRequest(call.api, call.body).texts:
        for tag in _OPENING_TAG.finditer(part.text):
            if has_phrase(tag[0], phrase) and (end := part.text.find(f"</{tag[1]}>", tag.end())) >= 0:
                yield part.text[tag.end() : end]
