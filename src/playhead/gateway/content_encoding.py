"""Remove a content coding from a body, a part at a time, and keep a request within the limits on size and nesting."""

import zlib
from collections.abc import Callable

import brotli
import zstandard

from playhead.exchange import header
from playhead.gateway.call import Call, CallRefused
from playhead.wire.json_values import MAX_DEPTH, too_deep

# zstd cannot be told to stop at a size, but this much input cannot expand past about 8 MB.
_ZSTD_STEP = 256

Decode = Callable[[bytes, int], bytes]
"""Takes the next part and the room left. A result longer than the room means the body is too large."""


class Undecodable(Exception):
    """A body is not in the coding that it claims, or that coding is unknown."""


def decoder(coding: str | None) -> Decode | None:
    """A decoder for a Content-Encoding, or None if there is nothing to remove."""
    name = (coding or "identity").strip().lower()
    if name == "identity":
        return None
    decode = _DECODERS[name]() if name in _DECODERS else None

    def decode_or_raise(data: bytes, room: int) -> bytes:
        if decode is None:
            raise Undecodable
        try:
            return decode(data, room + 1)
        except (zlib.error, brotli.error, zstandard.ZstdError):
            raise Undecodable from None

    return decode_or_raise


def _zlib() -> Decode:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def decode(data: bytes, most: int) -> bytes:
        nonlocal stream
        plain = bytearray()
        while data and len(plain) < most:
            plain += stream.decompress(data, most - len(plain))
            data = stream.unused_data
            if stream.eof:  # A gzip body may be several members, one after another.
                stream = zlib.decompressobj(zlib.MAX_WBITS | 32)
        return bytes(plain)

    return decode


def _brotli() -> Decode:
    stream = brotli.Decompressor()
    return lambda data, most: stream.process(data, output_buffer_limit=most)


def _zstd() -> Decode:
    stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def decode(data: bytes, most: int) -> bytes:
        plain = bytearray()
        for start in range(0, len(data), _ZSTD_STEP):
            plain += stream.decompress(data[start : start + _ZSTD_STEP])
            if len(plain) >= most:
                break
        return bytes(plain)

    return decode


_DECODERS = {"gzip": _zlib, "x-gzip": _zlib, "deflate": _zlib, "br": _brotli, "zstd": _zstd}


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
