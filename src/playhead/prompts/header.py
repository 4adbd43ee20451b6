"""The header that tells a gateway which prompt a request was rendered from.

`render` cannot see where its arguments will be sent, so the header is encrypted with a key that only the application
and its gateway have. The template's hash comes before it in the clear, for a gateway that lacks the key.

The encrypted text is three parts joined by dots: the prompt's name, version and hash; its variables; and its template.
The last two are compressed. Where they would still be too long, they are compressed against the request's own texts,
so that a long document costs a few bytes; failing that, they are left out.
"""

import base64
import contextlib
import os
import zlib
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
import zstandard

from playhead.conversation import Conversation, Text
from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.files import write_whole
from playhead.prompts.registry import is_name
from playhead.prompts.template import HASH_PREFIX, MAX_BYTES, Template, parse_template
from playhead.settings import Settings
from playhead.settings.providers import GATEWAY_VARIABLE
from playhead.wire.json_values import dump, parse_object

if TYPE_CHECKING:
    from nacl.secret import Aead

HEADER = "x-playhead-prompt"
MAX_CHARS = 6000
KEY_VARIABLE = "PLAYHEAD_PROMPT_KEY"

_KEY_FILE = "prompt-key"
_KEY_BYTES = 32
_MAX_PLAIN_CHARS = 4400
"""Leaves room for the hash, the nonce, the tag and a second round of base64."""
_MAX_TEXTS = 32
_MAX_VARIABLE_BYTES = 64_000_000
_WINDOW_LOG = 27


class _HeaderFields(msgspec.Struct, array_like=True):
    name: str
    version: Annotated[str, msgspec.Meta(min_length=1)]
    template_hash: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
    texts: Annotated[list[int], msgspec.Meta(max_length=_MAX_TEXTS)]
    """The checksums of the request's texts that the other parts refer to."""


class PromptIdentity(NamedTuple):
    """What a header said. `template` is None, and the variables are null, where it could not carry them."""

    use: PromptUse
    template: Template | None


class WrongKey(ValueError):
    """The header was encrypted with another key, so only its template's hash can be read."""

    def __init__(self, template_hash: str) -> None:
        super().__init__(template_hash)
        self.template_hash = template_hash


def expects_gateway(settings: Settings) -> bool:
    """Whether a gateway has been named, or one or the in-process client has run on this store."""
    named = os.environ.get(GATEWAY_VARIABLE) or os.environ.get(KEY_VARIABLE) or settings.server.public_url
    return bool(named) or os.path.isdir(settings.store_path / "spool")  # noqa: PTH112 (never raises)


def encode_identity(template: Template, use: PromptUse, texts: Sequence[str], settings: Settings) -> str:
    """The header for a request that holds these texts."""
    plain = _encode_plain(template, use, texts).encode()
    # Only a store that a gateway has prepared is sure to be ignored by git.
    cipher = _load_cipher(settings, create=os.path.exists(settings.store_path / ".gitignore"))  # noqa: PTH110
    return f"{template.hash.removeprefix(HASH_PREFIX)}.{_to_base64(cipher.encrypt(plain))}"


def decode_identity(header: str, conversation: Callable[[], Conversation], settings: Settings) -> PromptIdentity:
    """Read a header, or raise ValueError if it is malformed. The request is read only if the header refers to it."""
    from nacl.exceptions import CryptoError

    if len(header) > MAX_CHARS:
        raise ValueError(f"it is longer than {MAX_CHARS} characters")
    digest, _, encrypted = header.strip().partition(".")
    if len(bytes.fromhex(digest)) != sha256().digest_size:
        raise ValueError("it does not start with a hash")
    data = base64.urlsafe_b64decode(encrypted)
    try:
        plain = _load_cipher(settings, create=False).decrypt(data)
    except CryptoError:
        raise WrongKey(HASH_PREFIX + digest) from None
    first, variables, source = map(base64.urlsafe_b64decode, plain.split(b"."))
    head = msgspec.json.decode(first, type=_HeaderFields)
    if not is_name(head.name):
        raise ValueError("it names no prompt")
    shared = _find_texts(conversation(), head.texts) if head.texts else []
    variables = _unpack(variables, shared, _MAX_VARIABLE_BYTES)
    use = PromptUse(
        name=head.name,
        version=head.version,
        template_hash=head.template_hash,
        variables=b"null" if parse_object(variables) is None else variables,
    )
    try:
        template = parse_template(head.name, _unpack(source, shared, MAX_BYTES).decode())
    except PromptError:
        return PromptIdentity(use, None)
    return PromptIdentity(use, template if template.hash == head.template_hash else None)


def _load_cipher(settings: Settings, *, create: bool) -> "Aead":
    """The cipher for the header. If no key can be read, it uses a random one, so nobody can decrypt the header."""
    from nacl.secret import Aead

    if shared := os.environ.get(KEY_VARIABLE):
        return Aead(sha256(os.fsencode(shared)).digest())
    path, key = settings.store_path / _KEY_FILE, b""
    with contextlib.suppress(OSError):
        if create and not path.exists():
            import filelock

            with filelock.FileLock(path.with_suffix(".lock"), timeout=5, mode=0o600):
                if not path.exists():
                    write_whole(path, os.urandom(_KEY_BYTES))
        key = path.read_bytes()
    return Aead(key if len(key) == _KEY_BYTES else os.urandom(_KEY_BYTES))


def _encode_plain(template: Template, use: PromptUse, texts: Sequence[str]) -> str:
    for shared in ([], sorted(texts, key=len)[-_MAX_TEXTS:]):
        head = _HeaderFields(use.name, use.version, use.template_hash, list(map(_checksum, shared)))
        variables, source = (_pack(data, shared) for data in (use.variables, template.text.encode()))
        parts = [_to_base64(msgspec.json.encode(head)), variables, source]
        if len(whole := ".".join(parts)) <= _MAX_PLAIN_CHARS:
            return whole
    shorter = (f"{parts[0]}.{variables}.", f"{parts[0]}..{source}", f"{parts[0]}..")
    return next((header for header in shorter if len(header) <= _MAX_PLAIN_CHARS), "")


def _find_texts(conversation: Conversation, checksums: list[int]) -> list[str]:
    parts = [part for message in conversation.messages for part in message.parts]
    texts = {_checksum(part.text): part.text for part in parts if isinstance(part, Text)}
    return [texts[checksum] for checksum in dict.fromkeys(checksums) if checksum in texts]


def _checksum(text: str) -> int:
    return zlib.crc32(dump(text))


def _dictionary(texts: Sequence[str]) -> zstandard.ZstdCompressionDict:
    """A compression dictionary that holds each text both as it is and as JSON escapes it."""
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
    return _to_base64(zstandard.ZstdCompressor(dict_data=dictionary, compression_params=params).compress(data))


def _unpack(data: bytes, texts: Sequence[str], limit: int) -> bytes:
    """Decompress a part. It is empty if it was left out, is too large, or refers to texts that have changed."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= limit:
            return b""
        return zstandard.ZstdDecompressor(dict_data=_dictionary(texts)).decompress(data)
    except zstandard.ZstdError:
        return b""


def _to_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode()
