"""Attributes that one framework has for itself: Langfuse's, the AI SDK's and the Agent Development Kit's."""

from playhead.formats.spans.account import SpanFields, merged
from playhead.formats.spans.params import read_params, read_tools
from playhead.formats.spans.payloads import read_choices, read_input, read_output
from playhead.formats.spans.span import decoded, first, flattened, under, word
from playhead.formats.spans.usage import read_usage
from playhead.wire.documents import Object, as_object


def langfuse(attributes: Object) -> SpanFields:
    said = under(attributes, "langfuse.observation")
    params = as_object(decoded(said.get("model.parameters")))
    facts = SpanFields(
        served_model=word(said, "model.name"),
        tools=read_tools(params.get("tools")),
        params=read_params(params),
        usage=read_usage(flattened(decoded(said.get("usage_details"))), apart=True),
    )
    return merged(read_input(said.get("input")), read_output(said.get("output")), facts)


def ai_sdk(attributes: Object) -> SpanFields:
    said = under(attributes, "ai")
    answer = {"content": first(said, "response.text", "response.object"), "tool_calls": said.get("response.toolCalls")}
    texts = [decoded(text) for text in said.get("values") or []]
    facts = SpanFields(
        provider=word(said, "model.provider"),
        model=word(said, "model.id"),
        tools=read_tools(said.get("prompt.tools")),
        usage=read_usage(under(said, "usage")),
    )
    asked = read_input(said.get("prompt.messages") or texts)
    return merged(facts, asked, read_choices([answer] if any(answer.values()) else []))


def agent_kit(attributes: Object) -> SpanFields:
    said = under(attributes, "gcp.vertex.agent")
    answer = as_object(decoded(said.get("llm_response"))).get("content")
    return merged(read_input(said.get("llm_request")), read_choices([answer] if answer else []))
