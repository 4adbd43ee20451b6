"""Comparing JSON values as JSON does: 1 is 1.0 but not true, and keys have no order."""

from collections.abc import Hashable
from typing import Any


def identity(value: Any) -> Hashable:
    """Something hashable that is equal for equal JSON values."""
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
