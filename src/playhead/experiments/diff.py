"""What differs between two records: in the recipe, in the messages and in the answer."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, overload

from playhead.conversation import Conversation, Role
from playhead.errors import PlayheadError
from playhead.exchange import Exchange
from playhead.experiments.comparison import ComparedRecord, measure
from playhead.experiments.comparison_text import describe_parts, describe_recipe
from playhead.experiments.results import Change, Difference, DiffSpan, MessageChange
from playhead.experiments.similarity import similarities
from playhead.experiments.text_diff import align, json_changes, word_diff
from playhead.experiments.thread_diff import ThreadDifference, diff_threads
from playhead.record import Record, id_of
from playhead.settings import Settings
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store, store_or_default
from playhead.text import short_id
from playhead.threads.history import HistoryReader
from playhead.threads.thread import Thread, is_group
from playhead.wire.parse import read_exchange


@overload
def diff(a: Thread, b: Thread, *, store: Store | None = None) -> ThreadDifference: ...
@overload
def diff(a: Record | str, b: Record | str, *, store: Store | None = None) -> Difference | Any: ...
def diff(
    a: Thread | Record | str, b: Thread | Record | str, *, store: Store | None = None
) -> Difference | ThreadDifference:
    """What changed from record `a` to record `b`, each a record, an id, a unique prefix or "last".

    If either is a thread, or `thread:ID`, `session:S` or `trace:T`, the result says where the two runs parted.
    It makes no model call and downloads nothing.
    """
    first, second = (each.ref if isinstance(each, Thread) else id_of(each) for each in (a, b))
    with store_or_default(store) as opened:
        return (diff_threads if is_group(first) or is_group(second) else diff_records)(opened, first, second)


def diff_records(store: Store, a: str, b: str) -> Difference:
    old, new, settings = ComparedRecord.load(store, a), ComparedRecord.load(store, b), store.settings
    exchanges = list(map(HistoryReader(store).exchange, (old.record.id, new.record.id)))
    for exchange in exchanges:
        if exchange.metadata:
            raise PlayheadError(
                f"Only the metadata of {short_id(exchange.id)} was kept, so it has no text to compare."
                " `playhead show` gives its figures."
            )
    old_request, new_request = (read_exchange(exchange).conversation for exchange in exchanges)
    similarity = similarities(old.text, [new.text], settings, limit=None)
    return Difference(
        a=old.record.id,
        b=new.record.id,
        comparison=measure(old, new, similarity=similarity.scores[0]),
        recipe=json_changes(describe_recipe(old.record, old_request), describe_recipe(new.record, new_request))
        + _evaluator_changes(exchanges, settings),
        template=_template_changes(old.record, new.record, settings),
        messages=tuple(_message_changes(old_request, new_request)),
        answer=word_diff(old.text or "", new.text or ""),
        tool_calls=json_changes(old.tool_calls, new.tool_calls),
        costs_usd=(old.record.cost.usd, new.record.cost.usd),
        no_similarity_reason=similarity.reason,
    )


def _evaluator_changes(exchanges: list[Exchange], settings: Settings) -> tuple[Change, ...]:
    """Compare the evaluators in force at each call. The scores would not show them all, as some skip records."""
    snapshots = Snapshots(settings.store_path)
    versions = [
        {"evaluators": {definition.name: definition.version for definition in snapshot.evaluators}}
        for exchange in exchanges
        if exchange.snapshot and (snapshot := snapshots.get(exchange.snapshot))
    ]
    return json_changes(*versions) if len(versions) == len(exchanges) else ()


def _template_changes(old: Record, new: Record, settings: Settings) -> tuple[DiffSpan, ...]:
    old_hash, new_hash = old.prompt.template_hash, new.prompt.template_hash
    if not (old_hash and new_hash) or old_hash == new_hash:
        return ()
    # Jinja is slow to import, and most records have no template.
    from playhead.prompts.registry import Registry

    before, after = map(Registry(settings).by_hash, (old_hash, new_hash))
    return word_diff(before.text, after.text) if before and after else ()


def _message_changes(old_request: Conversation, new_request: Conversation) -> Iterator[MessageChange]:
    old, new = (
        [(message.role, describe_parts(message.parts)) for message in request.messages]
        for request in (old_request, new_request)
    )
    for block in align(old, new):
        if block.same:
            continue
        # In a stretch that differs, a message is taken for an edit of the next new one that has its role.
        unpaired: dict[Role, deque[int]] = defaultdict(deque)
        for place in block.new:
            unpaired[new[place][0]].append(place)
        for place in block.old:
            role, text = old[place]
            partner = unpaired[role].popleft() if unpaired[role] else None
            yield MessageChange(role, place, partner, word_diff(text, "" if partner is None else new[partner][1]))
        for place in sorted(place for places in unpaired.values() for place in places):
            role, text = new[place]
            yield MessageChange(role, None, place, word_diff("", text))
