"""History that a provider holds, written out again from the stored calls that made it."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from playhead.conversation import Media, ToolCall, ToolResult
from playhead.errors import RecordNotFound
from playhead.exchange import Exchange
from playhead.links import Link
from playhead.record import Record
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.text import counted, one_line, short_id
from playhead.wire import APIS
from playhead.wire.json_values import Object, as_list, as_name, as_object, dump, parse_object
from playhead.wire.parse import ParsedCall, read_exchange
from playhead.wire.provenance import (
    ANSWER,
    PROMPT,
    REPLY_BODY,
    REQUEST_BODY,
    lacks,
    names_history,
    read_conversation_id,
    read_previous_id,
)

_SPARE_TOKENS = 200


class CallSource(Protocol):
    """What a run's calls are read from: a `Store`, or the fixtures of a promoted run."""

    @property
    def settings(self) -> Settings: ...
    def get(self, id: str) -> Record: ...
    def exchange(self, id: str) -> Exchange: ...
    def response(self, id: str) -> bytes: ...
    def links(self, ids: Iterable[str]) -> dict[str, Link]: ...
    def find_by_provider_id(self, id: str) -> list[Record]: ...


class History(NamedTuple):
    """A call whose request stands alone. If some of its history is `missing`, the call is as it was recorded."""

    exchange: Exchange
    """Its `origin.sources` include `earlier`, so that `forget` reaches whatever is made from it."""
    earlier: tuple[str, ...] = ()
    """The ids of the records that the history was taken from, oldest first."""
    missing: str | None = None
    """A sentence that says which link is missing."""

    @property
    def note(self) -> str | None:
        """What to tell someone who reads the conversation."""
        if self.earlier:
            calls = counted(len(self.earlier), "stored call")
            return f"The provider holds the earlier messages. They are rebuilt from {calls}."
        return self.missing


class _Turn(NamedTuple):
    """What one call added to the history."""

    exchange: Exchange
    body: Object
    output: list[Object]


class _MissingLink(Exception):
    """Its text completes a sentence."""


def load_history(store: Store, id: str) -> History:
    """A stored call, with the history that its request only names written into it."""
    return HistoryReader(store).load(store.exchange(id))


def whole_call(store: Store, parsed: ParsedCall) -> ParsedCall:
    """A stored call with all the messages that its model read, or as it is if a link is missing."""
    return read_whole(store, parsed)[0]


def read_whole(store: Store, parsed: ParsedCall) -> tuple[ParsedCall, History | None]:
    """Like `whole_call`, and also the history, unless the request names none or the call is not in the store."""
    return HistoryReader(store).read_whole(parsed)


class HistoryReader:
    """Rebuilds histories, and reads each earlier call only once. Keep it for one job, since records can be erased."""

    def __init__(self, store: CallSource) -> None:
        self._store = store
        self._turns: dict[str, _Turn] = {}
        self._before: dict[str, _Turn | None] = {}

    def exchange(self, id: str) -> Exchange:
        """A stored call, whole if it can be made so."""
        return self.load(self._store.exchange(id)).exchange

    def read_whole(self, parsed: ParsedCall) -> tuple[ParsedCall, History | None]:
        if not names_history(parsed.conversation):
            return parsed, None
        try:
            history = self.load(self._store.exchange(parsed.record.id))
        except RecordNotFound:
            return parsed, None
        return parsed._replace(conversation=read_exchange(history.exchange).conversation), history

    def load(self, exchange: Exchange) -> History:
        api = APIS[exchange.api]
        body = (api.holds_history and parse_object(exchange.request)) or {}
        if not (body and names_history(api.read_request(exchange.path, body))):
            return History(exchange)
        try:
            earlier = self._list_earlier(own := _Turn(exchange, body, []))
            whole = api.with_history(body, [(turn.body, turn.output) for turn in earlier])
            whole, quoted = self._resolve_references(own, whole, earlier)
            _check_whole(exchange, whole)
        except _MissingLink as link:
            return History(exchange, missing=f"The provider holds part of this conversation, and {link}.")
        used = [turn.exchange for turn in (*quoted, *earlier)]
        ids = tuple(dict.fromkeys(each.id for each in used))
        rebuilt = replace(
            exchange,
            request=dump(whole),
            request_masked=exchange.request_masked or any(each.request_masked or each.response_masked for each in used),
            origin=replace(exchange.origin, sources=tuple(dict.fromkeys((*exchange.origin.sources, *ids)))),
        )
        return History(rebuilt, ids)

    def _list_earlier(self, last: _Turn) -> list[_Turn]:
        chain = {last.exchange.id: (turn := last)}
        while True:
            if (id := turn.exchange.id) not in self._before:
                self._before[id] = self._find_before(turn)
            if (before := self._before[id]) is None:
                return list(chain.values())[:0:-1]
            if before.exchange.id in chain:
                raise _MissingLink("its stored calls name one another in a circle")
            chain[before.exchange.id] = turn = before

    def _find_before(self, turn: _Turn) -> _Turn | None:
        if previous := read_previous_id(turn.body):
            return self._find_response(turn.exchange, previous)
        if conversation := read_conversation_id(turn.body):
            return self._find_in_conversation(turn.exchange, conversation)
        return None

    def _find_response(self, asking: Exchange, id: str) -> _Turn:
        found = [each for each in self._store.find_by_provider_id(id) if each.id != asking.id]
        found = [each for each in found if each.api == asking.api]
        if len(found) > 1:
            # Some servers count their ids from 1 again at each start.
            link = self._store.links([asking.id]).get(asking.id)
            found = [each for each in found if each.created_at <= asking.started_at]
            found = [each for each in found if link and each.id == link.parent] or found
        turns = [self._read(each.id) for each in found]
        if not turns:
            raise _MissingLink(f"the response {one_line(id[:60])} is not in the store")
        if any(turn[1:] != turns[0][1:] for turn in turns):
            raise _MissingLink(f"several stored calls have the response id {one_line(id[:60])}")
        return turns[0]

    def _find_in_conversation(self, asking: Exchange, conversation: str) -> _Turn | None:
        """The last call that was answered in the same conversation, or None if this one began it."""
        name, id = one_line(conversation[:60]), asking.id
        if asking.origin.kind != "call":
            raise _MissingLink(f"the conversation {name} had moved on when this replay was sent")
        while (link := self._store.links([id]).get(id)) and link.parent and link.kind != "subagent":
            if self._store.get(id := link.parent).outcome == "ok":
                turn = self._read(id)
                if read_conversation_id(turn.body) == conversation:
                    return turn
                break
        if link is None or (link.parent is None and link.kind != "starts"):
            raise _MissingLink(f"an earlier call of the conversation {name} is no longer in the store")
        if (link.kind == "starts" and link.is_final and id == asking.id) or _read_more_than_sent(asking):
            raise _MissingLink(f"the conversation {name} may have begun before its first stored call")
        return None

    def _resolve_references(self, own: _Turn, whole: Object, earlier: list[_Turn]) -> tuple[Object, list[_Turn]]:
        """Put each item that the request names by id in its place. Also gives the calls that had those items."""
        api = APIS[own.exchange.api]
        if not (wanted := api.list_references(whole)):
            return whole, []
        items: dict[str, Any] = {}
        quoted, waiting, id = [], list(earlier), own.exchange.id
        while wanted - items.keys():
            if not waiting:
                link = self._store.links([id]).get(id)
                if link is None or link.parent is None:
                    raise _MissingLink(f"the item {one_line(min(wanted - items.keys())[:60])} is not in its thread")
                waiting.append(self._read(id := link.parent))
            turn = waiting.pop()
            held = [*as_list(turn.body.get(api.history_key)), *turn.output]
            named = {as_name(as_object(item).get("id")) or "": item for item in held if len(as_object(item)) > 2}
            if found := wanted & named.keys():
                items |= {key: named[key] for key in found}
                quoted.append(turn)
        return api.with_items(whole, items), quoted[::-1]

    def _read(self, id: str) -> _Turn:
        if id not in self._turns:
            try:
                exchange = self._store.exchange(id)
            except RecordNotFound:
                raise _MissingLink(f"the earlier call {short_id(id)} is no longer in the store") from None
            body = parse_object(exchange.request)
            if body is None or exchange.metadata or lacks(exchange.source, PROMPT, ANSWER, REQUEST_BODY, REPLY_BODY):
                raise _MissingLink(f"the text of the earlier call {short_id(id)} was not kept")
            if read_exchange(exchange).record.outcome in ("cancelled", "interrupted"):
                raise _MissingLink(f"the answer of the earlier call {short_id(id)} was not recorded to its end")
            self._turns[id] = _Turn(exchange, body, APIS[exchange.api].read_output(exchange.response))
        return self._turns[id]


def _read_more_than_sent(exchange: Exchange) -> bool:
    """Whether the provider counted far more tokens than the request's own text can account for."""
    conversation, answer, _ = read_exchange(exchange)
    parts = (part for message in conversation.messages for part in message.parts)
    if any(tool.native for tool in conversation.tools) or any(isinstance(part, Media) for part in parts):
        return False
    return (answer.usage.input_tokens or 0) > len(exchange.request) // 2 + _SPARE_TOKENS


def _check_whole(exchange: Exchange, body: Object) -> None:
    messages = APIS[exchange.api].read_request(exchange.path, body).messages
    parts = [part for message in messages for part in message.parts]
    answered = {part.call_id for part in parts if isinstance(part, ToolResult) and part.call_id}
    if unasked := answered - {part.id for part in parts if isinstance(part, ToolCall)}:
        raise _MissingLink(f"no stored answer made the tool call {one_line(min(unasked)[:60])}")
