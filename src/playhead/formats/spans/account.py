"""What one source says about a call. A span may follow several conventions, and a call may have several spans."""

from typing import Any, NamedTuple

from playhead.conversation import ApiError, Message, Part, Tool
from playhead.record import Api, Usage
from playhead.wire.documents import Object


class SpanFields(NamedTuple):
    """None stands for what was not said."""

    provider: str | None = None
    url: str | None = None
    api: Api | None = None
    model: str | None = None
    system: tuple[Part, ...] | None = None
    """Instructions that were kept apart from the messages."""
    messages: tuple[Message, ...] | None = None
    tools: tuple[Tool, ...] | None = None
    params: Object | None = None
    parts: tuple[Part, ...] | None = None
    """The answer."""
    served_model: str | None = None
    response_id: str | None = None
    finish_reason: str | None = None
    service_tier: str | None = None
    usage: Usage | None = None
    error: ApiError | None = None
    status: int | None = None
    prompt_cut: bool | None = None
    answer_cut: bool | None = None

    def of_request(self) -> "SpanFields":
        return self._replace(parts=None, served_model=None, response_id=None, finish_reason=None, usage=None)


def merged(*accounts: SpanFields) -> SpanFields:
    """Each fact from the first account that has it."""
    facts: list[Any] = [next((it for it in said if it is not None), None) for said in zip(*accounts, strict=True)]
    params = {name: value for account in reversed(accounts) for name, value in (account.params or {}).items()}
    if "max_completion_tokens" in params:
        params.pop("max_tokens", None)
    return SpanFields(*facts)._replace(
        params=params,
        prompt_cut=next((account.prompt_cut for account in accounts if account.messages), None),
        answer_cut=next((account.answer_cut for account in accounts if account.parts is not None), None),
    )
