"""What a whole reply holds besides its answer, and so loses in translation."""

from collections.abc import Iterator

from playhead.wire.documents import Object, as_list, as_object, parse_object

_ANSWER_FIELDS = ("choices", "candidates", "output", "message", "content")
_CITATION_FIELDS = ("citations", "annotations", "citationMetadata", "groundingMetadata")


def unread_in(body: bytes) -> tuple[str, ...]:
    reply, unread = parse_object(body) or {}, []
    if any(holder.get(field) for holder in _holders(reply) for field in _CITATION_FIELDS):
        unread.append("reply: citations")
    if len(as_list(reply.get("choices") or reply.get("candidates"))) > 1:
        unread.append("reply: choices after the first")
    return tuple(unread)


def _holders(reply: Object) -> Iterator[Object]:
    """The reply and each object on the way to its text. A tool's arguments are not among them."""
    waiting = [reply]
    while waiting:
        yield (holder := waiting.pop())
        waiting += [as_object(each) for field in _ANSWER_FIELDS for each in as_list(holder.get(field))]
