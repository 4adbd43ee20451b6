"""A span, whichever tool exported it, and ways to read its attributes."""

from typing import Any, Literal, NamedTuple

from playhead.conversation import ApiError, Message, Part, Tool
from playhead.formats.entries import Entry
from playhead.record import Api, Usage
from playhead.wire.json_values import MAX_DEPTH, Object, as_count, as_name, as_object, parse

_ENCODINGS = 3

Logs = dict[tuple[str, str], list[tuple[str, Object]]]
"""The events that were sent as logs, by the ids of their trace and span."""

Kind = Literal["generation", "embedding", "step", "other"]
"""A step is an agent's or a tool's work: the calls inside it are not the call around it."""
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("llm", "generation", "chat", "completion", "text_completion", "generate_content"), "generation"),
    **dict.fromkeys(("dogenerate", "dostream"), "generation"),
    **dict.fromkeys(("embedding", "embeddings", "doembed"), "embedding"),
    **dict.fromkeys(("tool", "execute_tool", "toolcall", "agent", "invoke_agent", "create_agent"), "step"),
    **dict.fromkeys(("chain", "workflow", "invoke_workflow", "task", "retriever", "retrieval", "rerank"), "other"),
    **dict.fromkeys(("reranker", "guardrail", "evaluator", "prompt"), "other"),
}
_NAMING = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "ai.operationId",
    "langfuse.observation.type",
    "traceloop.span.kind",
)


class Span(NamedTuple):
    """One span. `error` is the message of a failed span, and may be empty. `resource` describes the program."""

    trace_id: str
    id: str
    parent_id: str | None
    started_us: int | None
    ended_us: int | None
    attributes: Object
    resource: Object
    entry: Entry
    events: tuple[tuple[str, Object], ...] = ()
    error: str | None = None
    dropped: bool = False
    """Some attributes or events were over the exporter's limit."""


def decode_json(value: Any) -> Any:
    """The value that JSON text stands for, even if it was encoded more than once. Other text stays as it is."""
    for _ in range(_ENCODINGS):
        if isinstance(value, str):
            value = parse(value, default=value)
    return value


def get_first(attributes: Object, *names: str) -> Any:
    """The value of the first of these attributes that has one."""
    return next((value for name in names if (value := attributes.get(name)) not in (None, "")), None)


def get_word(attributes: Object, *names: str) -> str | None:
    value = get_first(attributes, *names)
    return str(value) if type(value) is int else as_name(value)


def get_count(attributes: Object, *names: str) -> int | None:
    return as_count(decode_json(get_first(attributes, *names)))


def list_numbered(attributes: Object, prefix: str) -> list[Object]:
    """The objects that were flattened into attributes named `prefix.0.key`, in order."""
    items: dict[int, Object] = {}
    prefix += "."
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, key = name.removeprefix(prefix).partition(".")
            if number.isdecimal():
                items.setdefault(int(number), {})[key] = value
    return [items[number] for number in sorted(items)]


def select_prefixed(attributes: Object, prefix: str) -> Object:
    """The attributes named `prefix.key`, by key."""
    prefix += "."
    return {name.removeprefix(prefix): value for name, value in attributes.items() if name.startswith(prefix)}


def flatten(value: Any, prefix: str = "", depth: int = 0) -> Object:
    """Nested objects, under dotted names."""
    fields: Object = {}
    for name, field in as_object(value).items():
        if isinstance(field, dict) and depth < MAX_DEPTH:
            fields |= flatten(field, f"{prefix}{name}.", depth + 1)
        else:
            fields[f"{prefix}{name}"] = field
    return fields


def read_kind(attributes: Object) -> Kind:
    if "playhead.record.id" in attributes:
        return "other"
    for name in _NAMING:
        if kind := _KINDS.get((get_word(attributes, name) or "").rpartition(".")[2].lower()):
            return kind
    return "generation" if get_first(attributes, "gen_ai.request.model", "gen_ai.response.model") else "other"


class SpanFields(NamedTuple):
    """What spans say about one call. None stands for what they do not say."""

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
    hour_writes: int | None = None
    """The tokens that were written to the cache for an hour."""
    error: ApiError | None = None
    status: int | None = None
    prompt_cut: bool | None = None
    answer_cut: bool | None = None


def merge_fields(*sources: SpanFields) -> SpanFields:
    """Take each fact from the first of these that has it."""
    facts: list[Any] = [next((it for it in said if it is not None), None) for said in zip(*sources, strict=True)]
    params = {name: value for source in reversed(sources) for name, value in (source.params or {}).items()}
    if "max_completion_tokens" in params:
        params.pop("max_tokens", None)
    return SpanFields(*facts)._replace(
        params=params,
        prompt_cut=next((source.prompt_cut for source in sources if source.messages), None),
        answer_cut=next((source.answer_cut for source in sources if source.parts is not None), None),
    )
