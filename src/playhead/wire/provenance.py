"""Where a record came from and what it lacks, in the words that every command and page uses."""

from collections.abc import Iterable

from playhead.conversation import Conversation, Other
from playhead.record import Source
from playhead.wire.json_values import Object, as_name, as_object, dump

UNKNOWN_PROVIDER = "unknown"

# Codes for `Source.lacks`. Records, fixtures and exports hold them, so they never change: reword them in `_WORDING`.
BYTES = "the exact bytes and headers"
PROMPT = "the prompt"
SYSTEM_PROMPT = "the system prompt"
ANSWER = "the answer"
REQUEST_BODY = "the request's body"
REPLY_BODY = "the reply's body"
"""An empty reply is the recorder's doing, and not the provider's."""
VECTORS = "the vectors"
MODEL = "the model's name"
PROVIDER = "the provider's name"
OUTPUT_LIMIT = "the limit on output tokens"
COUNTS = "the provider's token counts"
STATUS = "the reply's status"
CHUNKS = "the stream's chunks"

_WORDING = {VECTORS: "the embedding vectors", STATUS: "the reply's HTTP status"}
"""How a code is shown, where that is not as it is stored."""

PREVIOUS_PARAMS = ("previous_response_id", "previous_interaction_id")
"""Each API's name for the answer that a request goes on from."""
HISTORY_PARAMS = (*PREVIOUS_PARAMS, "conversation")
"""The parameters that name earlier calls, which the store may have too."""
_STORED_PROMPTS = ("prompt", "thread", "cachedContent", "cached_content", "continuation_token")


def read_previous_id(body: Object) -> str | None:
    """The response, held by the provider, that a request goes on from."""
    return next(filter(None, map(as_name, map(body.get, PREVIOUS_PARAMS))), None)


def read_conversation_id(body: object) -> str | None:
    """The conversation, held by the provider, that a request adds to."""
    named = as_object(body).get("conversation")
    id = named if isinstance(named, str) else as_object(named).get("id")
    return id if isinstance(id, str) else None


def opens_conversation(method: str, path: str) -> bool:
    return method == "POST" and path.partition("?")[0].rstrip("/").endswith("/conversations")


def make_conversation_reply(id: str) -> bytes:
    """What the provider says when it has opened a conversation."""
    return dump({"id": id, "object": "conversation", "created_at": 0, "metadata": {}})


def uses_stored_history(conversation: Conversation) -> bool:
    """Whether the model also read messages that the provider keeps, and that the request only names."""
    return any(map(conversation.params.get, _STORED_PROMPTS)) or names_history(conversation)


def names_history(conversation: Conversation) -> bool:
    """Whether a request names earlier calls, or parts of them, in place of holding their text."""
    parts = (part for message in conversation.messages for part in message.parts)
    return any(map(conversation.params.get, HISTORY_PARAMS)) or any(
        isinstance(part, Other) and part.kind == "item_reference" for part in parts
    )


def lacks(source: Source | None, *any_of: str) -> bool:
    return source is not None and any(what in source.lacks for what in any_of)


def describe_lacks(*sources: Source) -> str:
    """What these sources lack, as words that follow "It lacks"."""
    return _join_with_and(_WORDING.get(code, code) for source in sources for code in source.lacks)


def caveat(*sources: Source | None, one: str = "This record", noun: str = "record") -> str | None:
    """Warn that a record, or a result drawn from several, is incomplete. None if all were captured whole.

    `one` is what to call a single record, and `noun` what to call each of several.
    """
    partial = [source for source in sources if source and (source.rebuilt or source.lacks)]
    if not partial:
        return None
    if len(sources) == 1:
        subject, be, lack = one, "was", "It lacks"
    elif len(partial) == 1:
        subject, be, lack = f"1 of the {len(sources)} {noun}s", "was", "It lacks"
    else:
        count = "The" if len(partial) == len(sources) else f"{len(partial)} of the"
        subject, be = f"{count} {len(sources)} {noun}s", "were"
        lack = "They lack" if len({source.lacks for source in partial}) == 1 else "Between them they lack"
    formats = _join_with_and(source.format for source in partial)
    if all(source.rebuilt for source in partial):
        how = f"rebuilt from {formats} data, not captured"
    else:
        how = f"{'rebuilt or ' * any(source.rebuilt for source in partial)}imported from {formats} data"
    missing = describe_lacks(*partial)
    return f"{subject} {be} {how}." + (f" {lack} {missing}." if missing else "")


def _join_with_and(items: Iterable[str]) -> str:
    *others, last = list(dict.fromkeys(items)) or [""]
    if not others:
        return last
    return f"{', '.join(others)}{',' * (len(others) > 1 or ' and ' in others[0])} and {last}"
