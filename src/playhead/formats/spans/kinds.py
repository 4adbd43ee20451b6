"""Which spans are about a call to a model."""

from typing import Literal

from playhead.formats.spans.span import first, word
from playhead.wire.documents import Object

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


def kind_of(attributes: Object) -> Kind:
    if "playhead.record.id" in attributes:
        return "other"
    for name in _NAMING:
        if kind := _KINDS.get((word(attributes, name) or "").rpartition(".")[2].lower()):
            return kind
    return "generation" if first(attributes, "gen_ai.request.model", "gen_ai.response.model") else "other"
