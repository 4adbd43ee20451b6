"""Where a program copied an answer or a result into another text, put a fork's own in its place."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from playhead.wire.json_values import parse

DISTINCT = 16
"""A text of this length is not found in another by chance."""
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(text)[1:-1],
)
_FORMS: tuple[Callable[[Any], str], ...] = (
    lambda value: json.dumps(value, ensure_ascii=False),
    lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
    json.dumps,
    repr,
)
_EXCERPT = 40


def find_quotes(texts: Iterable[str], old: str, new: str) -> dict[str, str] | None:
    """The replacements that turn `old` into `new` in these texts: whole, or field by field where both are JSON.

    It is empty if they do not quote `old`, and None if they do in a way that cannot be followed.
    """
    text, old, new = "\0".join(texts), old.strip(), new.strip()
    before, after = parse(old, default=old), parse(new, default=new)
    wholes = [(old, new)]
    if isinstance(before, dict | list):
        wholes += [(form(before), form(after) if isinstance(after, dict | list) else new) for form in _FORMS]
    for pair in wholes:
        if (found := _spell(text, *pair)) != {}:
            return found
    if isinstance(before, dict | list) and (fields := pair_fields(before, after)) is not None:
        each = [_spell(text, *pair) for pair in fields]
        if all(each):
            return {key: value for found in each for key, value in (found or {}).items()}
        return None if any(found != {} for found in each) or _has_traces(text, before) else {}
    return None if _has_traces(text, before) else {}


def pair_fields(old: Any, new: Any) -> list[tuple[str, str]] | None:
    """The values that differ between two JSON values, or None if their shapes do."""
    if old == new:
        return []
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        pairs = [pair_fields(value, new[key]) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = list(map(pair_fields, old, new))
    else:
        return [(str(old), str(new))] if {type(old), type(new)} <= {str, int, float} else None
    return None if None in pairs else [pair for each in pairs for pair in each or ()]


def is_quoted(texts: Iterable[str], old: str) -> bool:
    """Whether the texts hold `old`, or a recognisable part of it."""
    return _has_traces("\0".join(texts), parse(old, default=old)) or (
        len(old) >= DISTINCT and find_quotes(texts, old, "") != {}
    )


def replace_quotes(value: Any, replacements: Mapping[str, str]) -> Any:
    """A text or a JSON value with all the replacements made at once."""
    if not replacements:
        return value
    pattern = re.compile("|".join(map(_match_whole, sorted(replacements, key=len, reverse=True))))

    def change(each: Any) -> Any:
        if isinstance(each, dict):
            return {key: held if key in ("role", "type") else change(held) for key, held in each.items()}
        if isinstance(each, list):
            return list(map(change, each))
        return pattern.sub(lambda found: replacements[found[0]], each) if isinstance(each, str) else each

    return change(value)


def list_texts(value: Any) -> Iterator[str]:
    """The strings in a JSON value, without the words that only give its structure."""
    if isinstance(value, dict):
        yield from (text for key, held in value.items() if key not in ("role", "type") for text in list_texts(held))
    elif isinstance(value, list):
        yield from (text for held in value for text in list_texts(held))
    elif isinstance(value, str):
        yield value


def _spell(text: str, old: str, new: str) -> dict[str, str] | None:
    """None for a short text that stands in several places, since only some of them may be copies."""
    found: dict[str, str] = {}
    for spell in _SPELLINGS if old else ():
        if (sought := spell(old)) in text and sought not in found:
            places = re.findall(_match_whole(sought), text)
            if len(places) > 1 and len(old) < DISTINCT:
                return None
            if places:
                # Inside a JSON string, the new text needs escapes even if the old one had none.
                is_in_json = spell is str and f'"{sought}"' in text and _SPELLINGS[1](old) == old
                found[sought] = _SPELLINGS[1](new) if is_in_json else spell(new)
    return found


def _match_whole(text: str) -> str:
    if len(text) >= DISTINCT:
        return re.escape(text)
    return rf"(?<![A-Za-z0-9])(?<!\d[.,:-]){re.escape(text)}(?![A-Za-z0-9]|[.,:-]\d)"


def _has_traces(text: str, value: Any) -> bool:
    """Whether the start or the end of one of a value's longer strings is there, as when a program shortens it."""
    ends = (end for each in list_texts(value) if len(each) >= DISTINCT for end in (each[:_EXCERPT], each[-_EXCERPT:]))
    return any(spell(end) in text for end in ends for spell in _SPELLINGS)
