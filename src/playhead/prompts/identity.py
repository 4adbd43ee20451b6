"""The header that tells a gateway which prompt a request was rendered from. Providers ignore it.

It is three parts joined by dots: the prompt's name, version and hash; its variables; and its template. The last two
are compressed. Where they would still be too long, they are compressed against the request's own texts, so that a long
document costs a few bytes; failing that, they are left out.
"""

import base64
import zlib
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import msgspec
import zstandard

from playhead.conversation import Conversation, Text
from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.prompts.registry import is_name
from playhead.prompts.template import MAX_BYTES, Template, parse_template
from playhead.wire.documents import dump, parse_object

HEADER = "x-playhead-prompt"
MAX_CHARS = 6000

_MOST_TEXTS = 32
_MOST_VARIABLE_BYTES = 64_000_000
_WINDOW_LOG = 27


class _Head(msgspec.Struct, array_like=True):
    name: str
    version: Annotated[str, msgspec.Meta(min_length=1)]
    template_hash: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    texts: Annotated[list[int], msgspec.Meta(max_length=_MOST_TEXTS)]
    """The checksums of the request's texts that the other parts refer to."""


class Identity(NamedTuple):
    """What a header said. `template` is None, and the variables are null, where it could not carry them."""

    use: PromptUse
    template: Template | None


def encode_identity(template: Template, use: PromptUse, texts: Sequence[str]) -> str:
    """The header for a request that holds these texts."""
    for shared in ([], sorted(texts, key=len)[-_MOST_TEXTS:]):
        head = _Head(use.name, use.version, use.template_hash, list(map(_checksum, shared)))
        variables, source = (_pack(data, shared) for data in (use.variables, template.text.encode()))
        parts = [_to_text(msgspec.json.encode(head)), variables, source]
        if len(whole := ".".join(parts)) <= MAX_CHARS:
            return whole
    shorter = (f"{parts[0]}.{variables}.", f"{parts[0]}..{source}", f"{parts[0]}..")
    return next((header for header in shorter if len(header) <= MAX_CHARS), "")


def decode_identity(header: str, conversation: Callable[[], Conversation]) -> Identity:
    """Raises ValueError for a malformed header. The request is read only if the header refers to it."""
    if len(header) > MAX_CHARS:
        raise ValueError(f"it is longer than {MAX_CHARS} characters")
    first, variables, source = map(base64.urlsafe_b64decode, header.strip().split("."))
    head = msgspec.json.decode(first, type=_Head)
    if not is_name(head.name):
        raise ValueError("it names no prompt")
    shared = _texts_of(conversation(), head.texts) if head.texts else []
    variables = _unpack(variables, shared, _MOST_VARIABLE_BYTES)
    use = PromptUse(
        name=head.name,
        version=head.version,
        template_hash=head.template_hash,
        variables=b"null" if parse_object(variables) is None else variables,
    )
    try:
        template = parse_template(head.name, _unpack(source, shared, MAX_BYTES).decode())
    except PromptError:
        return Identity(use, None)
    return Identity(use, template if template.hash == head.template_hash else None)


def _texts_of(conversation: Conversation, checksums: list[int]) -> list[str]:
    parts = [part for message in conversation.messages for part in message.parts]
    texts = {_checksum(part.text): part.text for part in parts if isinstance(part, Text)}
    return [texts[checksum] for checksum in dict.fromkeys(checksums) if checksum in texts]


def _checksum(text: str) -> int:
    return zlib.crc32(dump(text))


def _dictionary(texts: Sequence[str]) -> zstandard.ZstdCompressionDict:
    """Each text as it stands in a template, and as it stands in JSON."""
    data = b"".join([text.encode("utf-8", "replace") + dump(text) for text in dict.fromkeys(texts)])
    return zstandard.ZstdCompressionDict(data, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _pack(data: bytes, texts: Sequence[str]) -> str:
    dictionary = _dictionary(texts)
    # The usual levels forget all but the end of a long dictionary.
    reach = min(max((len(dictionary) + len(data)).bit_length(), 10), _WINDOW_LOG)
    params = zstandard.ZstdCompressionParameters(
        strategy=zstandard.STRATEGY_LAZY,
        window_log=reach,
        hash_log=min(reach, 24),
        chain_log=min(reach, 24),
        search_log=5,
        min_match=7,
        write_checksum=True,
    )
    return _to_text(zstandard.ZstdCompressor(dict_data=dictionary, compression_params=params).compress(data))


def _unpack(data: bytes, texts: Sequence[str], limit: int) -> bytes:
    """Empty if the data was left out, is too large, or refers to texts that the caller has since changed."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit:
            return b""
        return zstandard.ZstdDecompressor(dict_data=_dictionary(texts)).decompress(data)
    except zstandard.ZstdError:
        return b""


def _to_text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()
