"""One neutral form for the requests and answers of every wire API."""

from typing import Any, Literal

import msgspec

from playhead.record import Response, ToolUse, Usage

Role = Literal["system", "user", "assistant", "tool"]


class _Hashed(msgspec.Struct, frozen=True, omit_defaults=True):
    """Base of the structs in a prompt's hash. Defaults are omitted, so adding a field does not change the hash."""


class Text(_Hashed, frozen=True, tag="text"):
    """Visible text."""

    text: str


class Media(_Hashed, frozen=True, kw_only=True, tag="media"):
    """An image, audio, video or document: inline as base64 `data`, at a `url`, or held by the provider as `file_id`."""

    kind: Literal["image", "audio", "video", "document"]
    media_type: str | None = None
    data: str | None = None
    url: str | None = None
    file_id: str | None = None
    name: str | None = None


class Reasoning(_Hashed, frozen=True, tag="reasoning"):
    """A model's thinking. `signature` is opaque state that only its issuer accepts."""

    text: str
    signature: str | None = None
    redacted: bool = False


class Refusal(_Hashed, frozen=True, tag="refusal"):
    """A refusal that the API marks as one."""

    text: str


class ToolCall(_Hashed, frozen=True, kw_only=True, tag="tool_call"):
    """A call for the application to run. `arguments` is parsed, or the model's own text where that is not JSON."""

    name: str
    arguments: Any
    id: str | None = None
    signature: str | None = None


class ToolResult(_Hashed, frozen=True, kw_only=True, tag="tool_result"):
    """What the application's tool gave back."""

    parts: "tuple[Part, ...]"
    call_id: str | None = None
    name: str | None = None
    is_error: bool = False


class Other(_Hashed, frozen=True, tag="other"):
    """A part with no neutral form, such as a hosted tool's work, kept whole."""

    kind: str
    value: Any


Part = Text | Media | Reasoning | Refusal | ToolCall | ToolResult | Other


def text_of(parts: tuple[Part, ...]) -> str:
    """The visible text of some parts, joined with no separator."""
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return "".join([part.text for part in parts if isinstance(part, Text)])


class Message(_Hashed, frozen=True):
    """One turn. System prompts are messages too, wherever their API keeps them."""

    role: Role
    parts: tuple[Part, ...]

    @property
    def is_from_user(self) -> bool:
        """Whether the user wrote it. Agents add notes to tool results, in a message that then has the user's role."""
        return self.role == "user" and ToolResult not in map(type, self.parts)

    @property
    def text(self) -> str:
        return text_of(self.parts)


class Tool(msgspec.Struct, frozen=True, kw_only=True):
    """A tool that the model may call. One that is not a plain function keeps its API's definition in `native`."""

    name: str
    description: str | None = None
    parameters: Any = None
    strict: bool | None = None
    native: Any = None


class Conversation(msgspec.Struct, frozen=True, kw_only=True):
    """A request. `params` holds every other setting under its API's own name."""

    model: str | None = None
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    params: dict[str, Any] = {}
    stream: bool = False
    user: str | None = None
    metadata: dict[str, Any] = {}
    """The caller's own keys and values, which the model does not see."""

    @property
    def system(self) -> str:
        """All the system prompts, one after another."""
        return "\n".join([message.text for message in self.messages if message.role == "system"])

    @property
    def last_question(self) -> str:
        """The text of the user's last message that has any, or an empty string."""
        for message in reversed(self.messages):
            if message.role == "user" and (text := message.text):
                return text
        return ""


class ApiError(msgspec.Struct, frozen=True, kw_only=True):
    """An error in a provider's words. `value` is its whole error object."""

    code: str | None = None
    message: str | None = None
    value: Any = None


class ExtraUsage(msgspec.Struct, frozen=True):
    """Work that a call is charged for and that its own token counts leave out, such as an advisor model's."""

    name: str
    model: str | None = None
    usage: Usage | None = None
    """None if the reply does not say how much work it was."""
    raw_usage: Any = None
    is_billed_apart: bool = False
    """True if the charge belongs to no one call, as with a container's time."""


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """The first choice of a reply, streamed or not."""

    id: str | None = None
    model: str | None = None
    parts: tuple[Part, ...] = ()
    finish_reason: str | None = None
    """Why the answer ended, as the provider spells it."""
    stop: Literal["end", "length", "tool_calls", "filtered", "other"] | None = None
    """What `finish_reason` means."""
    usage: Usage = Usage()
    raw_usage: Any = None
    """The provider's own usage object, merged over a stream."""
    billed_searches: int = 0
    """The web searches that are charged for, where the usage does not count them."""
    extra_usage: tuple[ExtraUsage, ...] = ()
    service_tier: str | None = None
    error: ApiError | None = None
    streamed: bool = False
    whole: bool = False
    """A stream has its terminal event or a finish reason; any other body is complete JSON."""
    terminated: bool = False
    """An event stream has the event that its API ends with, so it is whole whatever becomes of the connection."""
    understood: bool = True
    """False for a body that is not this API's at all."""

    @property
    def text(self) -> str:
        return text_of(self.parts)

    def as_response(self) -> Response:
        """The answer as a record shows it."""
        parts = self.parts
        if len(parts) == 1 and isinstance(parts[0], Text):
            return Response(text=parts[0].text, finish_reason=self.finish_reason)
        return Response(
            text=self.text if parts or (self.understood and self.error is None) else None,
            tool_calls=tuple([ToolUse(part.name, part.arguments) for part in parts if isinstance(part, ToolCall)]),
            finish_reason=self.finish_reason,
            reasoning="\n".join([part.text for part in parts if isinstance(part, Reasoning) and part.text]) or None,
            refusal="".join([part.text for part in parts if isinstance(part, Refusal)]) or None,
        )
