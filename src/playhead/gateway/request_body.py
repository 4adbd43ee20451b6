"""A request's body as the record keeps it, within the limits on size and nesting."""

from playhead.exchange import header
from playhead.gateway.call import Call, CallRefused
from playhead.gateway.content_encoding import Undecodable, decoder
from playhead.wire.json_values import MAX_DEPTH, too_deep


def too_large(limit: int, what: str = "The request") -> CallRefused:
    message = f"{what} is larger than Playhead's limit of {limit >> 20} MB. Send less, or raise server.max_body_mb."
    return CallRefused(413, "request_too_large", message)


def plain_body(call: Call, limit: int) -> bytes:
    """The body without its content coding; as it is, if that cannot be removed."""
    body = call.body
    if decode := decoder(header(call.headers, "content-encoding")):
        try:
            body = decode(body, limit)
        except Undecodable:
            return call.body
        if len(body) > limit:
            raise too_large(limit, "Decompressed, the request")
    if too_deep(body):
        message = f"The request's JSON is nested deeper than Playhead's limit of {MAX_DEPTH} levels. Flatten it."
        raise CallRefused(400, "request_too_deep", message)
    return body
