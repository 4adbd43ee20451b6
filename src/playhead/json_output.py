"""Results as JSON, the same in every interface."""

from decimal import Decimal
from typing import Any

import msgspec


def plain(amount: Decimal) -> str:
    """Write an amount without an exponent or trailing zeros. `str` would write a ten-millionth as 1E-7."""
    text = f"{amount:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def to_json(value: Any) -> bytes:
    """Encode structs or plain values, with money as plain decimal strings."""
    data = msgspec.json.encode(value)
    if b"E-" not in data and b"E+" not in data:
        return data
    return msgspec.json.encode(_with_plain_money(msgspec.to_builtins(value, builtin_types=[Decimal, msgspec.Raw])))


def _with_plain_money(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_plain_money(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_plain_money(item) for item in value]
    return plain(value) if isinstance(value, Decimal) else value
