"""JSON as it occurs in real traffic: whatever Python's own parser accepts, to a bounded depth."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import Any, TypeVar, cast

import msgspec

MAX_DEPTH = 256

Object = dict[str, Any]
_T = TypeVar("_T")

decode_prefix = json.JSONDecoder().raw_decode
"""The value that starts at a position, and where it ends."""
_decode_strict = msgspec.json.Decoder().decode
"""Three times as quick as Python's parser, with the same results, but it refuses NaN and lone surrogates."""

# The closing quote is optional, or an unclosed string would be scanned again from each quote that it holds.
STRING = r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"?'
_STRINGS = re.compile(STRING, re.DOTALL)
_JSON_START = r'(?:\[\s*+)*+(?:\{\s*+)?(?:"|(?:-?\d[\d.]*+|true|false|null|\}|\])\s*+,)'
_JSON_STRETCH = re.compile(
    rf'\A\s*+(?=[\[{{]){_JSON_START}.*|\A\s*+"(?:[^"\\]|\\.)*+"\s*+\Z'
    rf"|^```(?i:json)?[ \t\r]*+\n[ \t]*+(?=[\[{{])(?:(?!\n```).)*+",
    re.DOTALL | re.MULTILINE,
)
_MOST_NESTED_TEXTS = 3
_decode_lenient = json.JSONDecoder(strict=False).decode

_BLOCK = 1 << 20
"""A larger body is gone over in parts of this size, so that it is not copied whole."""
_NOT_BACKSLASH = re.compile(rb"[^\\]")
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("]"): -1}


def parse(text: str, default: Any = None) -> Any:
    """The value of a JSON text, or `default` if it is not JSON or is nested too deeply."""
    # JSON that is too deep needs two brackets a level, which spares most stream events the check.
    if len(text) > 2 * MAX_DEPTH and too_deep(encode_text(text)):
        return default
    try:
        return _decode_strict(text)
    except (ValueError, RecursionError):
        text = text.strip()
    try:
        value, end = decode_prefix(text)
    except (ValueError, RecursionError):
        return default
    return value if end == len(text) else default


def parse_object(body: bytes) -> Object | None:
    """A body's JSON object, or None if it holds anything else."""
    if body.startswith(b"{") and not too_deep(body):
        # Straight from the bytes, since as text they would be copied several times.
        try:
            return cast(Object, _decode_strict(body))
        except (ValueError, RecursionError):
            pass
    try:
        value = parse(body.decode(json.detect_encoding(body), "surrogatepass"))
    except UnicodeDecodeError:
        return None
    return value if isinstance(value, dict) else None


def dump(value: Any) -> bytes:
    """Compact JSON that parses back to the same value."""
    return encode_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def unescape_json(text: str, *, depth: int = _MOST_NESTED_TEXTS) -> str:
    """A text with the escapes undone in the JSON that it is, or that it holds in a code fence. The rest is unchanged.

    The JSON may be cut short, and its strings may be JSON themselves.
    """
    if "\\" not in text or not depth:
        return text

    def unescape(string: re.Match[str]) -> str:
        inner = unescape_json(unescape_string(string[1]), depth=depth - 1)
        return f'"{inner}{string[0][len(string[1]) + 1 :]}'

    return _JSON_STRETCH.sub(lambda stretch: _STRINGS.sub(unescape, stretch[0]), text)


def find_json_strings(text: str) -> Iterator[re.Match[str]]:
    """The strings of the JSON that a text is, or holds in a code fence. Group 1 is what stands between the quotes."""
    for stretch in _JSON_STRETCH.finditer(text):
        yield from _STRINGS.finditer(text, *stretch.span())


def unescape_string(string: str) -> str:
    """The value of what stands between a JSON string's quotes, or the same text if it has a bad escape."""
    try:
        return clean(str(_decode_lenient(f'"{string}"'))) if "\\" in string else string
    except ValueError:
        return string


def too_deep(body: bytes) -> bool:
    """Whether arrays and objects nest more than `MAX_DEPTH` levels."""
    # Removing a byte is several times quicker than counting it.
    head = body[:_BLOCK]
    opening = len(head) - len(head.replace(b"{", b"", MAX_DEPTH + 1).replace(b"[", b"", MAX_DEPTH + 1))
    if opening <= MAX_DEPTH and len(body) <= _BLOCK:
        return False
    brackets, depth, size = _list_brackets(body), 0, MAX_DEPTH // 2
    for start in range(0, len(brackets), size):
        block = brackets[start : start + size]
        opened = block.count(b"[")
        if depth + opened > MAX_DEPTH and depth + max(accumulate(map(_STEP.__getitem__, block))) > MAX_DEPTH:
            return True
        depth += 2 * opened - len(block)
    return False


def is_cut_short(body: bytes) -> bool:
    """Whether JSON ends with an array or object still open."""
    brackets = _list_brackets(body)
    return 2 * brackets.count(b"[") > len(brackets)


def clean(value: _T) -> _T:
    """A value that can be encoded as UTF-8: split surrogate pairs are joined, and lone halves become U+FFFD."""
    try:
        # Encoding finds the rare surrogate far more quickly than a walk does.
        msgspec.json.encode(value)
    except UnicodeEncodeError:
        return cast(_T, _repair(value))
    return value


def as_object(value: Any) -> Object:
    """The value if it is an object, else an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """The value if it is an array. Null is an empty one, and anything else stands for an array of itself."""
    return value if isinstance(value, list) else [] if value is None else [value]


def objects(value: Any) -> list[Object]:
    """The objects among `as_list(value)`."""
    return [item for item in as_list(value) if isinstance(item, dict)] if value else []


def as_text(value: Any) -> str:
    """The value if it is a string, else an empty one."""
    return value if isinstance(value, str) else ""


def as_name(value: Any) -> str | None:
    """The value if it is a string with something in it."""
    return value if value and isinstance(value, str) else None


def as_count(value: Any) -> int | None:
    """The value if it is a whole number that could count something."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None


def as_index(value: Any) -> int | None:
    """A position in a list, which some hosts write as a string."""
    return int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 10 else as_count(value)


def given(**fields: object) -> Object:
    """Keep the fields that are set. Zero and false count as set, but None and empty containers do not."""
    return {name: value for name, value in fields.items() if value is not None and value not in ([], {})}


def camel_fields(value: Any) -> Object:
    """An object's fields, under their camelCase names."""
    return {camel_case(name) if "_" in name else name: field for name, field in as_object(value).items()}


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join([word.capitalize() for word in rest])


def arguments_text(arguments: object) -> str:
    """A tool call's arguments as JSON text. Those that were not JSON are the model's own text already."""
    return arguments if isinstance(arguments, str) else dump(arguments).decode()


def encode_text(text: str) -> bytes:
    """UTF-8, in which a lone surrogate becomes the escape that Python and JSON share."""
    return text.encode("utf-8", "backslashreplace")


def decode_utf8(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def _list_brackets(body: bytes) -> bytes:
    """The brackets outside strings, all made square."""
    marks, start = [], 0
    while start < len(body):
        # A block never ends in the middle of an escape.
        end = found.end() if (found := _NOT_BACKSLASH.search(body, start + _BLOCK)) else len(body)
        unescaped, start = body[start:end].replace(b"\\\\", b"").replace(b'\\"', b""), end
        marks.append(unescaped.translate(_SQUARE, _NOT_STRUCTURE).replace(b'""', b""))
    return b"".join(b"".join(marks).split(b'"')[::2])


def _repair(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return dict(zip(map(_repair, value), map(_repair, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return type(value)(map(_repair, value))
    if isinstance(value, msgspec.Struct):
        return type(value)(**_repair(msgspec.structs.asdict(value)))
    return value


def find_leaves(value: Any) -> Iterator[Any]:
    """Every value inside a JSON value that is neither an object nor an array."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_leaves(item)
    else:
        yield value


def decode_media(encoded: str) -> bytes | None:
    """The bytes of an image, sound or file in a body. None where it is not base64."""
    try:
        # This takes both alphabets, and Google's SDK leaves out the padding.
        return urlsafe_b64decode(encoded + "==")
    except ValueError:
        return None


def identity(value: Any) -> Hashable:
    """Something hashable that is equal for equal JSON values: 1 is 1.0 but not true, and keys have no order."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value


def includes(value: Any, wanted: Any) -> bool:
    """Whether `value` equals `wanted`, apart from any extra keys in its objects."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        return all(key in value and includes(value[key], item) for key, item in wanted.items())
    return identity(value) == identity(wanted)
