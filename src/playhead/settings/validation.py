"""Turn parsed TOML into typed settings, and check filters, durations and addresses. Errors name the key at fault."""

import ipaddress
import re
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from playhead.errors import FilterError, SettingsError, did_you_mean, parse_decode_error
from playhead.filters import Filter, parse_duration, parse_filter
from playhead.filters.terms import METADATA

T = TypeVar("T")

_TOML_WORDS = {"object": "a table", "array": "a list", "str": "text in quotes", "int": "a whole number",
               "float": "a number", "bool": "true or false", "date": "a date such as 2026-08-27"}  # fmt: skip

_KNOWN_BEFORE = ("model", "provider", "api", "scenario", "user", "session", "release", "tag", "prompt", "version")
_MARKS_KNOWN_BEFORE = ("stream", "kind")
_REASONS = {"time": "cannot hold a time", "text": "cannot search text (put a value that has spaces in quotes)"}


class SettingsTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the settings file."""


def convert(value: Any, kind: type[T], where: str = "") -> T:
    """Convert `value` to the type `kind`. `where` is its place in the file, such as `providers.local`."""
    value = _check(value, inspect.type_info(kind), where)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        fault = parse_decode_error(error)
        problem = f"add the key {fault.missing_key}" if fault.missing_key else _in_toml_words(fault.text)
        raise SettingsError(f"{(where + fault.path).strip('.')}: {problem}.") from None


def _check(value: Any, kind: inspect.Type, where: str) -> Any:
    """Refuse unknown keys and choices, suggesting the nearest. Returns the value with its choices in lower case."""
    match kind, value:
        case inspect.Metadata(), _:
            return _check(value, kind.type, where)
        case inspect.UnionType(types=(only, inspect.NoneType())), _:
            return _check(value, only, where)
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in kind.fields}
            for key in value:
                if key not in fields:
                    raise SettingsError(f"Unknown key {_join(where, key)!r}. {did_you_mean(key, fields)}")
            return {key: _check(item, fields[key], _join(where, key)) for key, item in value.items()}
        case inspect.DictType(value_type=inspect.StructType(cls=cls)), dict():
            # msgspec does not say which key of a table failed, so each is converted under its own name.
            return {key: convert(item, cls, _join(where, key)) for key, item in value.items()}
        case inspect.VarTupleType(), list():
            return [_check(item, kind.item_type, f"{where}[{number}]") for number, item in enumerate(value)]
        case inspect.LiteralType(), str():
            if (choice := value.strip().lower()) not in kind.values:
                raise SettingsError(f"{where} cannot be {value!r}. {did_you_mean(value, map(str, kind.values))}")
            return choice
    return value


def _join(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key


def _in_toml_words(fault: str) -> str:
    """Puts TOML's names for types in place of Python's."""
    fault = re.sub(r"`(\w+)`", lambda found: _TOML_WORDS.get(found[1], found[1]), fault.replace(" | null", ""))
    return fault[0].lower() + fault[1:]


def read_filter(text: str, where: str) -> Filter:
    """Parse the filter of the setting at `where`."""
    try:
        parsed = parse_filter(text)
    except FilterError as error:
        raise SettingsError(f"{where}: {error}") from None
    if any(term.field in ("thread", "final") for term in parsed.terms):
        raise SettingsError(f"{where} cannot use thread: or is:final, which later calls may change. Remove it.")
    return parsed


def read_duration(text: str, where: str) -> timedelta:
    """Parse the duration of the setting at `where`."""
    try:
        return parse_duration(text)
    except FilterError as error:
        raise SettingsError(f"{where}: {error}") from None


def has_moving_time(filter: str) -> bool:
    """Whether a valid filter holds a time such as `2h` or `today`, which means something else tomorrow."""
    now = datetime.now(UTC)
    return parse_filter(filter, now=now) != parse_filter(filter, now=now + timedelta(days=1))


def check_known_before(filter: str, where: str, subject: str, *, allows_metadata: bool = False) -> None:
    """Refuse a filter that needs more than is known before a call is sent. `subject` is such as "A budget"."""
    for term in read_filter(filter, where).terms:
        if allows_metadata and term.field.startswith(METADATA):
            continue
        if term.field not in _KNOWN_BEFORE + _MARKS_KNOWN_BEFORE:
            reason = _REASONS.get(term.field, f"cannot use {term.field}")
            raise SettingsError(
                f"{where} {reason}. {subject} decides before a call is made, by what is known of it then:"
                f" use {', '.join(_KNOWN_BEFORE)},{' metadata.KEY,' * allows_metadata} is:stream or is:replay."
            )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def to_browser_url(url: str) -> str:
    """A server's URL with loopback in place of the address for every interface, which a browser cannot open."""
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
