"""What came of a record: its replays, how each differs from it, and the experiments that it was part of."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from playhead.experiments.compare import diff
from playhead.experiments.explain.results import Explanation
from playhead.experiments.findings import Finding, Kind, findings, kind_of
from playhead.experiments.results import Change, Comparison, DiffSpan
from playhead.ingest.store import Store
from playhead.record import Record
from playhead.text import clipped
from playhead.web.record_view import brief

_MOST_REPLAYS = 50
_MOST_CHANGES = 50
_LONGEST_VALUE = 300
_LONGEST_DIFF = 30_000


class Mention(msgspec.Struct):
    """An experiment. One that is not done has its status for a `verdict`."""

    id: str
    kind: Kind
    created_at: datetime
    verdict: str
    summary: str


class Related(msgspec.Struct):
    """Summaries of the newest replays, and the experiments that explained, replayed or made the record."""

    replays: list[dict[str, Any]]
    findings: list[Mention]


class ChangeView(msgspec.Struct):
    """A value that differs, as JSON text. It is null on the side that lacks it."""

    path: str
    old: str | None
    new: str | None


class DifferenceView(msgspec.Struct):
    """The first changes and the start of the word diffs. `whole` is false where any was left out."""

    comparison: Comparison
    changes: list[ChangeView]
    template: list[DiffSpan]
    answer: list[DiffSpan]
    whole: bool


def related(store: Store, record: Record) -> Related:
    replays = store.find(f"replay_of:{record.id}", limit=_MOST_REPLAYS, summary=True)
    mentions = [_mention(result) for result in findings(store=store) if _concerns(store, result, record)]
    return Related([brief(replay) for replay in replays], mentions)


def difference_view(store: Store, old: str, new: str) -> DifferenceView:
    found = diff(old, new, store=store)
    changes = [*found.recipe, *found.tool_calls]
    length = max(sum(len(span.text) for span in spans) for spans in (found.template, found.answer))
    return DifferenceView(
        found.comparison,
        [_change_view(change) for change in changes[:_MOST_CHANGES]],
        list(_start_of(found.template)),
        list(_start_of(found.answer)),
        whole=len(changes) <= _MOST_CHANGES and length <= _LONGEST_DIFF,
    )


def _concerns(store: Store, result: Finding, record: Record) -> bool:
    if isinstance(result, Explanation) and result.record == record.id:
        return True
    return store.count(f"finding:{result.id} {'id' if record.replay_of else 'replay_of'}:{record.id}") > 0


def _mention(result: Finding) -> Mention:
    verdict = result.verdict if result.status == "done" else result.status
    return Mention(result.id, kind_of(result), result.created_at, verdict, result.summary)


def _change_view(change: Change) -> ChangeView:
    old, new = (
        None if value is msgspec.UNSET else clipped(json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
        for value in (change.old, change.new)
    )
    return ChangeView(clipped(change.path, _LONGEST_VALUE), old, new)


def _start_of(spans: tuple[DiffSpan, ...]) -> Iterator[DiffSpan]:
    room = _LONGEST_DIFF
    for span in spans:
        yield DiffSpan(span.kind, span.text[:room])
        if (room := room - len(span.text)) <= 0:
            return
