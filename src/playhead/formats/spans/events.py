"""Content that GenAI instrumentations put in a span's events."""

from playhead.formats.spans import genai
from playhead.formats.spans.account import SpanFields, merged
from playhead.formats.spans.messages import read_messages
from playhead.formats.spans.payloads import read_choices
from playhead.formats.spans.span import Span, decoded, first, under
from playhead.wire.documents import Object, as_object, as_text, objects

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def read_events(span: Span) -> SpanFields:
    # Older releases of pydantic-ai keep the events in an attribute.
    listed = [(as_text(event.get("event.name")), event) for event in objects(decoded(span.attributes.get("events")))]
    messages: list[Object] = []
    choices: list[Object] = []
    details: Object = {}
    for name, attributes in (*span.events, *listed):
        body = attributes | as_object(decoded(first(attributes, "gen_ai.event.content", "body")))
        if name in _ROLES and body.keys() & {"content", "tool_calls"}:
            messages.append({"role": _ROLES[name]} | _with_parts(body))
        elif name == "gen_ai.choice":
            said = decoded(body.get("message"))
            message = said if isinstance(said, dict) else {"content": body.get("message")}
            choices.append(body | under(body, "message") | _with_parts(message))
        elif name.startswith("gen_ai."):
            details |= attributes
    choices = [choice for choice in choices if first(choice, "content", "tool_calls") is not None]
    return merged(
        SpanFields(messages=read_messages(messages) or None), read_choices(choices), genai.read_genai(details)
    )


def _with_parts(message: Object) -> Object:
    """An event's attributes hold no objects, so a list of parts comes as JSON text."""
    parts = decoded(message.get("content"))
    if isinstance(parts, list) and any("text" in as_object(part) for part in parts):
        return message | {"content": parts}
    return {name: value for name, value in message.items() if value is not None}
