"""Read the span of a tool or a retriever, in the conventions of each tracer."""

from typing import Any

from msgspec.structs import replace

from playhead.exchange import Exchange, blank_exchange, stable_id
from playhead.formats.entries import NoCall
from playhead.formats.spans.calls import read_failure, read_labels
from playhead.formats.spans.payloads import HIDDEN
from playhead.formats.spans.span import Span, get_first, get_word, list_numbered, select_prefixed
from playhead.spans import ToolSpan
from playhead.text import clipped
from playhead.wire import DEFAULT_API
from playhead.wire.json_values import Object, as_object, clean, dump

_LONGEST_NAME = 200
_KIND_NAMES = (
    *("openinference.span.kind", "gen_ai.operation.name", "ai.operationId"),
    *("langfuse.observation.type", "traceloop.span.kind"),
)
_TOOLS, _RETRIEVERS = {"tool", "execute_tool", "toolcall"}, {"retriever", "retrieval", "reranker"}
_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
_INPUTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text", "input.value", "ai.toolCall.args", "tool_arguments"),
    *("traceloop.entity.input", "langfuse.observation.input", "gcp.vertex.agent.tool_call_args", "reranker.query"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "gen_ai.retrieval.documents", "output.value", "ai.toolCall.result", "tool_response"),
    *("traceloop.entity.output", "langfuse.observation.output", "gcp.vertex.agent.tool_response"),
)


def is_tool(attributes: Object) -> bool:
    kinds = _list_kinds(attributes)
    return bool(kinds & (_TOOLS | _RETRIEVERS)) or (not kinds and "gen_ai.tool.name" in attributes)


def read_tool(span: Span, labels: Object) -> Exchange:
    """The exchange that carries a tool's span to the store."""
    attributes, own = span.attributes, clean(read_labels(span, labels))
    if span.started_us is None or own.trace_id is None:
        raise NoCall("it is a tool's span with no start time or no trace")
    is_retriever, failure = bool(_list_kinds(attributes) & _RETRIEVERS), read_failure(span).error
    listed = list_numbered(attributes, "retrieval.documents") or list_numbered(attributes, "reranker.output_documents")
    documents = [select_prefixed(each, "document") for each in listed]
    name = get_word(attributes, *_NAMES) or get_word(as_object(span.entry.data), "name") or "tool"
    tool = ToolSpan(
        id=stable_id("tool", own.trace_id, span.id),
        name=clipped(name.removeprefix("execute_tool "), _LONGEST_NAME),
        kind="retriever" if is_retriever else "tool",
        started_us=span.started_us,
        ended_us=span.ended_us,
        input=_as_text(get_first(attributes, *_INPUTS)),
        output=_as_text(documents or get_first(attributes, *_OUTPUTS)),
        error=failure.message if failure else None,
        call_id=get_word(attributes, *_CALL_IDS),
    )
    return replace(blank_exchange(DEFAULT_API.name, tool.id), started_us=tool.started_us, labels=own, span=tool)


def _list_kinds(attributes: Object) -> set[str]:
    return {word.rpartition(".")[2].lower() for name in _KIND_NAMES if (word := get_word(attributes, name))}


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return None if value in HIDDEN else value
    return dump(clean(value)).decode()
