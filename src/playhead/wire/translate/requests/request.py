"""A request in the form that every writer starts from."""

import re

import msgspec

from playhead.conversation import Text, Tool
from playhead.wire.documents import Object, as_object, dump
from playhead.wire.translate.requests.extras import list_extras
from playhead.wire.translate.requests.history import HistoryTurn, read_turns
from playhead.wire.translate.requests.losses import Losses
from playhead.wire.translate.requests.options import NeutralParams, read_options
from playhead.wire.translate.requests.schemas import from_gemini

_TOOL_NAMES = {
    "openai": (re.compile(r"[A-Za-z0-9_-]{1,64}"), "up to 64 letters, digits, _ and -"),
    "anthropic": (re.compile(r"[A-Za-z0-9_-]{1,128}"), "up to 128 letters, digits, _ and -"),
    "gemini": (
        re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"),
        "a letter or _, then up to 127 of those, digits and .:-",
    ),
}


class NeutralRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Its tools are plain functions, each with a JSON Schema for an object."""

    model: str
    turns: list[HistoryTurn]
    tools: list[Tool]
    options: NeutralParams
    user: str | None
    metadata: Object

    @property
    def is_prefilled(self) -> bool:
        """Whether it ends with the start of the model's answer."""
        last = next((turn for turn in reversed(self.turns) if turn.role != "system"), None)
        return last is not None and last.role == "assistant" and not last.calls


def read(path: str, body: Object, model: str, losses: Losses) -> NeutralRequest:
    """All of a request that can be carried. The rest is listed, or refused."""
    conversation = losses.source.read_request(path, body)
    options = read_options(conversation, losses)
    tools = _offered([_function(tool, losses) for tool in conversation.tools], options, losses)
    turns = read_turns(conversation.messages, losses)
    if not turns:
        raise losses.refusal("it has no message with anything in it")
    list_extras(body, losses)
    metadata = as_object(body.get("metadata")) if losses.source.family == "openai" else {}
    return NeutralRequest(
        model=model, turns=turns, tools=tools, options=options, user=conversation.user, metadata=metadata
    )


def ask_for_json(request: NeutralRequest, losses: Losses) -> None:
    """Ask in words, after the system prompts, for JSON that the target cannot be made to give."""
    schema = request.options.schema
    losses.drop(f"enforcement of {'the JSON schema' if schema else 'JSON mode'} (asked for in the system prompt)")
    mention_json(request, f"The JSON must match this schema: {dump(schema).decode()}" if schema else "")


def mention_json(request: NeutralRequest, detail: str = "") -> None:
    """Add a system prompt, after those that open the conversation, that asks for JSON."""
    turns = request.turns
    place = next((index for index, turn in enumerate(turns) if turn.role != "system"), len(turns))
    turns.insert(place, HistoryTurn("system", [Text(f"Answer with JSON only, and no code fence. {detail}".strip())]))


def given(**fields: object) -> Object:
    """The fields that are set. Zero and false are set."""
    return {name: value for name, value in fields.items() if value is not None and value not in ([], {})}


def _function(tool: Tool, losses: Losses) -> Tool:
    if tool.native is not None:
        raise losses.refusal(f"the tool {tool.name} is not a plain function, and only the original provider knows it")
    pattern, rule = _TOOL_NAMES[losses.target.family]
    if not pattern.fullmatch(tool.name):
        raise losses.refusal(f"the tool name {tool.name[:140]!r} is not allowed there (a name is {rule})")
    schema = as_object(from_gemini(tool.parameters) if losses.source.family == "gemini" else tool.parameters)
    # OpenAI refuses an object with no `properties`, and Anthropic a schema with no `type`.
    return msgspec.structs.replace(tool, parameters={"type": "object", "properties": {}} | schema)


def _offered(tools: list[Tool], options: NeutralParams, losses: Losses) -> list[Tool]:
    """The tools that the model may call. Not every API can offer a tool and forbid it."""
    allowed = set(options.allowed_tools)
    if missing := allowed - {tool.name for tool in tools}:
        raise losses.refusal(f"its tool choice names {min(missing)!r}, which is not a function on offer")
    if not tools:
        if options.tool_mode == "required":
            raise losses.refusal("it requires a tool call and offers no tool")
        options.tool_mode = options.parallel_tool_calls = None
    if not allowed or options.forced_tool:
        return tools
    for tool in tools:
        if tool.name not in allowed:
            losses.drop(f"the tool {tool.name}, which the tool choice rules out")
    return [tool for tool in tools if tool.name in allowed]
