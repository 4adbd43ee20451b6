"""What differs between two records: in the recipe, in the messages and in the answer."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import msgspec

from playhead.conversation import Conversation, Media, Other, Part, Reasoning, Refusal, Role, Text, ToolCall, ToolResult
from playhead.errors import PlayheadError
from playhead.exchange import Exchange
from playhead.experiments.comparison import ComparedRecord, measure
from playhead.experiments.results import Change, Difference, DiffSpan, MessageChange
from playhead.experiments.similarity import similarities
from playhead.experiments.text_diff import align, json_changes, word_diff
from playhead.record import Record
from playhead.settings import Settings
from playhead.store.snapshots import Snapshots
from playhead.store.store import Store, store_or_default
from playhead.text import short_id
from playhead.wire.parse import read_exchange


def diff(a: Record | str, b: Record | str, *, store: Store | None = None) -> Difference:
    """What changed from record `a` to record `b`, each a record, an id, a unique prefix or "last".

    It makes no model call and downloads nothing.
    """
    with store_or_default(store) as opened:
        old, new = ComparedRecord.load(opened, a), ComparedRecord.load(opened, b)
        exchanges = [opened.exchange(side.record.id) for side in (old, new)]
        settings = opened.settings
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
        recipe=json_changes(_describe_recipe(old.record, old_request), _describe_recipe(new.record, new_request))
        + _evaluator_changes(exchanges, settings),
        template=_template_changes(old.record, new.record, settings),
        messages=tuple(_message_changes(old_request, new_request)),
        answer=word_diff(old.text or "", new.text or ""),
        tool_calls=json_changes(old.tool_calls, new.tool_calls),
        costs_usd=(old.record.cost.usd, new.record.cost.usd),
        no_similarity_reason=similarity.reason,
    )


def _describe_recipe(record: Record, request: Conversation) -> dict[str, Any]:
    execution, prompt = record.execution, record.prompt
    return {
        "api": record.api,
        "provider": execution.provider,
        "base_url": execution.base_url,
        "route": execution.route,
        "model": execution.resolved_model,
        "prompt": {"name": prompt.name, "version": prompt.version, "template_hash": prompt.template_hash},
        "stream": execution.stream,
        "params": execution.params,
        "tools": {
            tool.name: {field: value for field, value in msgspec.structs.asdict(tool).items() if value is not None}
            for tool in request.tools
        },
    }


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
        [(message.role, _parts_text(message.parts)) for message in request.messages]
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


def _parts_text(parts: tuple[Part, ...]) -> str:
    return "\n".join(_part_text(part) for part in parts)


def _part_text(part: Part) -> str:
    """A part in words, without the ids and signatures that differ on every call."""
    match part:
        case Text(text):
            return text
        case Reasoning(text):
            return f"(reasoning) {text}"
        case Refusal(text):
            return f"(refusal) {text}"
        case ToolCall():
            return f"{part.name}({_json(part.arguments)})"
        case ToolResult():
            return ("(error) " if part.is_error else "") + _parts_text(part.parts)
        case Media():
            source = hashlib.sha256(part.data.encode()).hexdigest()[:12] if part.data else part.url or part.file_id
            return f"({part.kind} {source})"
        case Other(kind, value):
            return f"({kind}) {_json(value)}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
