"""Validate Playhead's own files, which anyone may have edited, and admit only what a store could have held."""

import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from playhead.errors import parse_decode_error
from playhead.exchange import Exchange, Headers
from playhead.formats.entries import Unreadable
from playhead.record import Activity, Cost, Preview, Record
from playhead.store.snapshots import compute_id, decode_snapshot

ID = re.compile("[0-9a-f]{24}")

_T = TypeVar("_T")
_LONGEST_QUICK_TIMEOUT_S = 30
_FURTHEST_DIGIT = 100


def convert_to_struct(data: Any, kind: type[_T], within: str = "") -> _T:
    """Convert a parsed value to a struct. An error names the faulty key, and never its value.

    Tools such as pandas write whole numbers as `1.0`, and those count as whole.
    """
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        found = parse_decode_error(error)
        key = ".".join(filter(None, [within, found.path.lstrip(".")[:100], found.missing_key]))
        fault = f"it has no `{key}`" if found.missing_key else f"its `{key}` is not as Playhead writes it"
        raise Unreadable(fault if key else "it is not a JSON object") from None


def validate_exchange(exchange: Exchange) -> Exchange:
    """Raises `Unreadable` for an exchange that is unsafe to keep or to replay."""
    # A replay puts the path after the provider's address, which anything else would make another address.
    if any(part.path[:1] not in ("/", "?", "") for part in (exchange, exchange.asked) if part):
        raise Unreadable("its path does not begin with a slash")
    if (original := exchange.origin.replay_of) is not None and not ID.fullmatch(original):
        raise Unreadable("what it is a replay of is not a record id")
    return replace(
        exchange,
        span=None,
        request_headers=_lower_names(exchange.request_headers),
        response_headers=_lower_names(exchange.response_headers),
        metadata=exchange.metadata and _validate_metadata(exchange, exchange.metadata),
    )


def check_cost(cost: Cost) -> None:
    for usd, row in [(cost.usd, cost.price_row), *[(each.usd, each.price_row) for each in cost.extras or ()]]:
        _check_amounts([usd or 0])
        if row:
            _check_rates(row.multiplier, *row.rates.values())


@lru_cache(maxsize=256)
def _check_rates(*rates: str) -> None:
    _check_amounts(rates)


def check_snapshot(id: str, data: bytes) -> None:
    """Raises `Unreadable` unless these are the bytes of that snapshot, and it is safe to price and score by."""
    if compute_id(data) != id:
        raise Unreadable("it does not match its id")
    if (snapshot := decode_snapshot(data)) is None:
        raise Unreadable("this release cannot read it")
    book = snapshot.prices
    _check_amounts(rate for price in book.prices for rate in price.rates.values())
    _check_amounts(rate for price in book.prices for tier in price.tiers for rate in tier.rates.values())
    _check_amounts(account.multiplier for account in book.accounts.values())
    if not all(each.slow or 0 < each.timeout_s <= _LONGEST_QUICK_TIMEOUT_S for each in snapshot.evaluators):
        raise Unreadable(f"it lets an evaluator take over {_LONGEST_QUICK_TIMEOUT_S} seconds for each call")


def _check_amounts(amounts: Iterable[str | Decimal | int]) -> None:
    """Refuse absurd amounts. Money is shown without an exponent, so 1e999999999 would fill the memory."""
    try:
        numbers = list(map(Decimal, amounts))
        sound = all(each.is_finite() and each >= 0 and abs(each.adjusted()) <= _FURTHEST_DIGIT for each in numbers)
    except ArithmeticError:
        sound = False
    if not sound:
        raise Unreadable("a price in it is not an amount of money")


def _lower_names(headers: Headers) -> Headers:
    """Put header names in lower case, which is how credentials are found."""
    return tuple([(name.lower(), value) for name, value in headers])


def _validate_metadata(exchange: Exchange, record: Record) -> Record:
    """Make sure that a record of metadata holds no text, because capture rules assume so."""
    if record.id != exchange.id:
        raise Unreadable("its metadata is that of another record")
    if exchange.request or exchange.response or exchange.asked or exchange.prompt:
        raise Unreadable("it has a body, though only its metadata was kept")
    check_cost(record.cost)
    return replace(
        record,
        created_at=exchange.started_at,
        capture="metadata",
        response=None,
        preview=Preview(),
        activity=Activity(record.activity.finish, record.activity.finish_reason),
        error_message=None,
        prompt=replace(record.prompt, variables=None),
    )
