"""A conversation's messages as turns that any API can take, with each tool call joined to its result."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Literal

import msgspec

from playhead.conversation import Media, Message, Other, Part, Reasoning, Refusal, Text, ToolCall, ToolResult
from playhead.wire.documents import Object, dump
from playhead.wire.translate.calls import PORTABLE_ID
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.media import portable
from playhead.wire.translate.signatures import MARK, unpacked

Content = Text | Media


class HistoryToolCall(msgspec.Struct):
    """A tool call with an id that is unique and valid everywhere. `result` is None until it is answered."""

    id: str
    name: str
    arguments: object
    signature: str | None
    result: list[Content] | None = None
    is_error: bool = False

    def arguments_object(self, losses: Losses) -> Object:
        if isinstance(self.arguments, dict):
            return self.arguments
        losses.drop(f'the form of arguments to {self.name} that are not a JSON object (sent under "input")')
        return {"input": self.arguments}

    @property
    def result_text(self) -> str:
        return "\n".join([part.text for part in self.result or () if isinstance(part, Text)])

    @property
    def result_media(self) -> list[Media]:
        return [part for part in self.result or () if isinstance(part, Media)]


Piece = Content | Reasoning | HistoryToolCall


class HistoryTurn(msgspec.Struct):
    """Never empty. Only the assistant's holds calls and reasoning, and only the user's holds media."""

    role: Literal["system", "user", "assistant"]
    parts: list[Piece]

    @property
    def calls(self) -> list[HistoryToolCall]:
        return [part for part in self.parts if isinstance(part, HistoryToolCall)]

    @property
    def answered(self) -> list[HistoryToolCall]:
        return [call for call in self.calls if call.result is not None]

    @property
    def content(self) -> list[Content]:
        return [part for part in self.parts if isinstance(part, Content)]


def read_turns(messages: tuple[Message, ...], losses: Losses) -> list[HistoryTurn]:
    """The turns, in order. Results are not turns: a writer puts them straight after their calls."""
    history = _HistoryBuilder(losses)
    for sent, message in zip(messages, unpacked(messages, losses.target.name), strict=True):
        if _is_signed(sent) and not _is_signed(message):
            losses.drop("reasoning from another provider")
        history.add(message)
    return history.turns


def split_system(turns: list[HistoryTurn], losses: Losses) -> tuple[list[str], list[HistoryTurn]]:
    """The system prompts and the rest, for an API that keeps them apart and needs at least one turn."""
    system = [part.text for turn in turns if turn.role == "system" for part in turn.parts if isinstance(part, Text)]
    rest = [turn for turn in turns if turn.role != "system"]
    if not rest:
        losses.drop("the system role (its text is the only message, so it is sent as the user's)")
        return [], [HistoryTurn("user", [Text(text) for text in system])]
    if any(turn.role != "system" for turn in turns[: len(turns) - len(rest)]):
        losses.drop("the place of a later system message (sent with the system prompt)")
    return system, rest


def alternating(messages: Iterable[tuple[str, list[Object]]], key: str) -> list[Object]:
    """Messages with their blocks under `key`: none empty, and no two in a row with one role."""
    merged: list[Object] = []
    for role, blocks in messages:
        if merged and merged[-1]["role"] == role:
            merged[-1][key] += blocks
        elif blocks:
            merged.append({"role": role, key: blocks})
    return merged


def _is_signed(message: Message) -> bool:
    return any(
        part.signature or (isinstance(part, ToolCall) and MARK in (part.id or ""))
        for part in message.parts
        if isinstance(part, Reasoning | ToolCall)
    )


class _HistoryBuilder:
    def __init__(self, losses: Losses) -> None:
        self.losses = losses
        self.turns: list[HistoryTurn] = []
        self.ids: set[str] = set()
        self.waiting: defaultdict[tuple[str, str | None], deque[HistoryToolCall]] = defaultdict(deque)
        """Calls by the caller's id, and by name."""
        self.is_answered = False
        """Whether a result has ended the last turn."""

    def add(self, message: Message) -> None:
        role = "user" if message.role == "tool" else message.role
        pieces: list[Piece] = []
        for part in message.parts:
            if isinstance(part, ToolResult):
                self._answer(part)
            elif isinstance(part, ToolCall) and role == "assistant":
                pieces.append(self._call(part))
            elif isinstance(part, Reasoning) and part.signature and role == "assistant":
                pieces.append(part)
            else:
                pieces += self._content(part)
        if role != "user" and any(isinstance(piece, Media) for piece in pieces):
            raise self.losses.refusal(f"a message with the role {role} holds media")
        if not pieces:
            return
        if role == "assistant" and self.turns and self.turns[-1].role == role and not self.is_answered:
            self.turns[-1].parts += pieces
        else:
            self.turns.append(HistoryTurn(role, pieces))
            self.is_answered = False

    def _content(self, part: Part) -> Iterator[Content]:
        match part:
            case Text(text) | Refusal(text) | Other("transcript", str(text)):
                if text:
                    yield Text(text)
            case Media():
                yield portable(part, self.losses)
            case Reasoning():
                self.losses.drop("reasoning from another provider")
            case Other("additional_tools"):  # These are among the conversation's tools.
                pass
            case Other(kind):
                raise self.losses.refusal(
                    f"it holds a part of type {kind}, which only the original provider understands"
                )
            case _:
                raise self.losses.refusal("it holds a tool call or result in a place where none can be")

    def _call(self, part: ToolCall) -> HistoryToolCall:
        call_id = part.id or ""
        while call_id in self.ids or not PORTABLE_ID.fullmatch(call_id):
            # From the call's place, so that each turn of a conversation repeats the ids and provider caches still hit.
            call_id = "call_" + sha256(dump([len(self.ids), call_id])).hexdigest()[:24]
        self.ids.add(call_id)
        call = HistoryToolCall(call_id, part.name, part.arguments, part.signature)
        self.waiting["id", part.id].append(call)
        self.waiting["name", part.name].append(call)
        return call

    def _answer(self, result: ToolResult) -> None:
        by_id, by_name = self.waiting["id", result.call_id], self.waiting["name", result.name]
        for calls in (by_id, by_name) if result.call_id else (by_name, by_id):
            while calls:
                if (call := calls.popleft()).result is None:
                    call.result = [content for part in result.parts for content in self._content(part)]
                    call.is_error, self.is_answered = result.is_error, True
                    return
        raise self.losses.refusal(f"the tool result {result.call_id or result.name or 'without an id'} answers no call")
