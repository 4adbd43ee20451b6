"""What in a request makes sending it again unsafe, or unlike the first time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from playhead.conversation import Conversation, Media, Other, Part, Tool, ToolResult
from playhead.wire.json_values import Object, as_name, as_object
from playhead.wire.provenance import PREVIOUS_PARAMS

_SIGNED_URL = re.compile(r"[?&](?:sig|signature|token|x-amz-signature|x-goog-signature)=", re.IGNORECASE)
CUSTOMER_HEADERS = ("anthropic-user-profile-id",)
"""The headers that attribute a call to one of the user's customers. They are left out when it is sent again."""
_CUSTOMER_BILLING = ("billing_policy", "fallback_credit_token")


class Hazard(NamedTuple):
    """A reason for care. With `side_effect`, the provider would act on something outside the call."""

    side_effect: bool
    reason: str


_MCP = Hazard(True, "The provider would call the request's MCP servers again.")
_CODE = Hazard(True, "The provider would run hosted code or shell commands again.")
_SEARCH = Hazard(False, "Hosted search and fetch tools read live data, and may cost extra.")
_STORED = Hazard(False, "The request refers to state that the provider holds for one account, and that may expire.")
_FILE = Hazard(False, "The request refers to an uploaded file or a signed URL, which may have expired.")

_BY_PARAM = {
    "conversation": Hazard(True, "The call would be added to the real conversation, whose history has moved on."),
    "background": Hazard(False, "The request runs in the background, so the reply holds no answer yet."),
    "mcp_servers": _MCP,
    "web_search_options": _SEARCH,
    **dict.fromkeys(PREVIOUS_PARAMS, _STORED),
    "prompt": _STORED,
    "thread": _STORED,
    "container": _STORED,
    **dict.fromkeys(("cachedContent", "cached_content", "continuationToken", "continuation_token"), _STORED),
    "promptVariables": _STORED,
}
_BY_TOOL = (
    (re.compile(r"mcp"), _MCP),
    (re.compile(r"code_?(?:interpreter|execution)"), _CODE),
    (re.compile(r"(?<!tool_)search|fetch|url_?context|retrieval|google_?maps|grounding"), _SEARCH),
)
_BY_PART = {"item_reference": _STORED, "container_upload": _FILE}


def without_customer_billing(body: Object) -> Object:
    """The request without what would bill a customer for it, or spend the credit that the customer's call earned."""
    return {name: value for name, value in body.items() if name not in _CUSTOMER_BILLING}


def hazards_of(conversation: Conversation) -> list[Hazard]:
    """Each hazard of a request, once."""
    found = [hazard for name, hazard in _BY_PARAM.items() if conversation.params.get(name)]
    for tool in conversation.tools:
        found += _find_in_tool(tool)
    for message in conversation.messages:
        found += _find_in_parts(message.parts)
    return list(dict.fromkeys(found))


def searches_live_data(conversation: Conversation) -> bool:
    """Whether the provider may search or fetch for the model, which then reads what the request does not hold."""
    return _SEARCH in hazards_of(conversation)


def _find_in_tool(tool: Tool) -> list[Hazard]:
    if not isinstance(tool.native, dict):
        return []
    kind = (as_name(tool.native.get("type")) or tool.name).lower()
    if kind == "shell":
        is_hosted = as_object(tool.native.get("environment")).get("type") not in (None, "local")
        return [_CODE] if is_hosted else []
    return [hazard for pattern, hazard in _BY_TOOL if pattern.search(kind)]


def _find_in_parts(parts: tuple[Part, ...]) -> Iterator[Hazard]:
    for part in parts:
        if isinstance(part, ToolResult):
            yield from _find_in_parts(part.parts)
        elif isinstance(part, Media) and (part.file_id or _SIGNED_URL.search(part.url or "")):
            yield _FILE
        elif isinstance(part, Other) and part.kind in _BY_PART:
            yield _BY_PART[part.kind]
