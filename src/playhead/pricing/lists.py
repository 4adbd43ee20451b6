"""Imported price lists, kept in the store folder: one file each, never changed."""

import os
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from playhead.errors import StoreError
from playhead.files import write_whole
from playhead.pricing.price import Price, model_key
from playhead.settings import Settings

FORMAT_VERSION = 1


class _ListVersion(msgspec.Struct):
    schema_version: int


class _StoredList(_ListVersion):
    prices: tuple[Price, ...]


def lists_folder(settings: Settings) -> Path:
    """Where imported lists are. Its modification time changes with each import."""
    return settings.store_path / "prices"


def imported_prices(settings: Settings) -> list[Price]:
    """The rows of every list, in the order of import."""
    return [price for file in sorted(lists_folder(settings).glob("*.json")) for price in _read(file)]


def add_list(settings: Settings, prices: list[Price], today: str) -> int:
    """Keep the rows that change what is in force, and say how many those were.

    A row with an effective date replaces any other for that date. One without replaces whatever holds `today`.
    """
    kept = _by_subject(imported_prices(settings))
    new = tuple([row for price in prices if (row := _replacing(price, kept[_subject(price)], today))])
    if not new:
        return 0
    content = msgspec.json.format(msgspec.json.encode(_StoredList(FORMAT_VERSION, new)))
    folder = lists_folder(settings)
    # The time puts lists in order, and the process keeps two imports at once apart.
    file = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.getpid()}.json"
    try:
        folder.mkdir(exist_ok=True)
        write_whole(file, content)
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror}. Mend that, and import again.") from None
    return len(new)


def outdated(settings: Settings, prices: list[Price], today: str) -> tuple[str, ...]:
    """The models whose price in this list gives way today to another list's, which has a later date."""
    kept = _by_subject(imported_prices(settings))
    models = []
    for subject, rows in _by_subject(prices).items():
        own, holding = _in_force(rows, today), _in_force(kept[subject], today)
        if own and holding and all(holding.rates != row.rates for row in rows):
            models.append(own.model)
    return tuple(models)


def _replacing(price: Price, earlier: list[Price], today: str) -> Price | None:
    """The row to keep for a price, or None if it holds already."""
    if price.effective:
        rival = next((row for row in reversed(earlier) if row.ranking_day == price.effective), None)
    else:
        rival = _in_force(earlier, today)
    if rival and replace(rival, replaces_until=None) == price:
        return None
    if rival and rival.ranking_day > price.ranking_day:
        return replace(price, replaces_until=rival.ranking_day)
    return price


def _in_force(rows: list[Price], day: str) -> Price | None:
    begun = [row for row in reversed(rows) if (row.effective or "") <= day]
    return max(begun, key=lambda row: row.ranking_day, default=None)


def _subject(price: Price) -> tuple[str, ...]:
    """What the rows that compete with each other share."""
    return model_key(price.model), *[(name or "").strip().lower() for name in (price.provider, price.account_group)]


def _by_subject(prices: Iterable[Price]) -> dict[tuple[str, ...], list[Price]]:
    rows = defaultdict(list)
    for price in prices:
        rows[_subject(price)].append(price)
    return rows


def _read(file: Path) -> tuple[Price, ...]:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_ListVersion).schema_version) != FORMAT_VERSION:
            raise StoreError(f"The price list {file} has format {found}. Upgrade Playhead to read it.")
        return msgspec.json.decode(content, type=_StoredList).prices
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(f"Cannot read the price list {file}: {error}. Delete it, and import it again.") from None
