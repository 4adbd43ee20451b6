"""The neutral forms of a request and of a reply, from which each API writes its own."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from playhead.conversation import Answer, Media, Reasoning, Refusal, Text, Tool
from playhead.record import Usage
from playhead.wire.json_values import Object
from playhead.wire.translate.params import Losses, NeutralParams
from playhead.wire.translate.signatures import ToolCallState, pack_id

COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
UNASKED_REASONING = "reply: reasoning, which the caller did not ask for"

Content = Text | Media

Written = tuple[str, Iterable[bytes]]
"""A content type and a body."""
Stop = Literal["end", "length", "tool_calls", "filtered"]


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


RequestPiece = Content | Reasoning | HistoryToolCall


class HistoryTurn(msgspec.Struct):
    """One turn, never empty. Only the assistant's has calls and reasoning, and only the user's has media."""

    role: Literal["system", "user", "assistant"]
    parts: list[RequestPiece]

    @property
    def calls(self) -> list[HistoryToolCall]:
        return [part for part in self.parts if isinstance(part, HistoryToolCall)]

    @property
    def answered(self) -> list[HistoryToolCall]:
        return [call for call in self.calls if call.result is not None]

    @property
    def content(self) -> list[Content]:
        return [part for part in self.parts if isinstance(part, Content)]


class NeutralRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A request that any API can write. Its tools are plain functions, each with a JSON Schema for an object."""

    model: str
    turns: list[HistoryTurn]
    tools: list[Tool]
    options: NeutralParams
    user: str | None
    metadata: Object
    is_rebuilt: bool
    """True for a call that was already made, to which a writer must add no defaults of its own."""

    @property
    def is_prefilled(self) -> bool:
        """Whether it ends with the start of the model's answer."""
        last = next((turn for turn in reversed(self.turns) if turn.role != "system"), None)
        return last is not None and last.role == "assistant" and not last.calls


class ReplyToolCall(msgspec.Struct, frozen=True, kw_only=True):
    """A tool call, with the state that its provider will want back."""

    id: str
    name: str
    arguments: Any
    state: ToolCallState | None

    @property
    def id_with_state(self) -> str:
        return pack_id(self.id, self.state) if self.state else self.id


ReplyPiece = Text | Reasoning | Refusal | ReplyToolCall


class NeutralReply(msgspec.Struct, frozen=True, kw_only=True):
    """An answer that any API can write. `path` and `body` are the caller's request. A writer adds to `dropped`."""

    path: str
    body: Object
    key: str
    """Unique to this turn, for making up ids."""
    id: str | None
    model: str | None
    created: int | None
    pieces: tuple[ReplyPiece, ...]
    stop: Stop
    usage: Usage
    dropped: list[str]
    rebuilt_from: Answer | None = None
    """The answer of a call that was already made. Its reply keeps all reasoning, and states only what is known."""

    @property
    def service_tier(self) -> str | None:
        return self.rebuilt_from.service_tier if self.rebuilt_from else None

    @property
    def is_counted(self) -> bool:
        return self.usage.input_tokens is not None or self.usage.output_tokens is not None

    def fill_usage(self, *required: str) -> Usage:
        """The counts to write. Those named are 0 if they are unknown, and the others are left out if they are 0."""
        if self.rebuilt_from:
            return self.usage
        counts: Object = {name: getattr(self.usage, name) or (0 if name in required else None) for name in COUNTS}
        return Usage(**counts)

    def spell_stop(self, words: dict[str, str]) -> str | None:
        """Choose the finish reason from an API's `words`. A refusal counts as filtered."""
        if self.rebuilt_from and not self.rebuilt_from.stop:
            return self.rebuilt_from.finish_reason
        return words["filtered" if Refusal in map(type, self.pieces) else self.stop]

    def select_pieces(self, *, with_reasoning: bool) -> list[ReplyPiece]:
        """Choose the pieces to write. A caller that asked for no reasoning would mistake it for the answer."""
        with_reasoning = with_reasoning or self.rebuilt_from is not None
        pieces = [piece for piece in self.pieces if with_reasoning or not isinstance(piece, Reasoning)]
        if len(pieces) < len(self.pieces):
            self.dropped.append(UNASKED_REASONING)
        return pieces

    def arguments_object(self, call: ReplyToolCall) -> Object:
        """A call's arguments for an API that allows only an object."""
        if isinstance(call.arguments, dict):
            return call.arguments
        self.dropped.append('reply: the form of tool arguments that are not a JSON object, now under "arguments"')
        return {"arguments": call.arguments}
