"""Imported price lists, kept in the store folder: one file each, never changed."""

import os
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from playhead.errors import StoreError
from playhead.pricing.price import Price
from playhead.settings import Settings

FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    schema_version: int


class _StoredList(_Versioned):
    prices: tuple[Price, ...]


def lists_folder(settings: Settings) -> Path:
    """Where imported lists are. Its modification time changes with each import."""
    return settings.store_path / "prices"


def imported_prices(settings: Settings) -> list[Price]:
    """The rows of every list, in the order of import."""
    return [price for file in sorted(lists_folder(settings).glob("*.json")) for price in _read(file)]


def add_list(settings: Settings, prices: list[Price]) -> int:
    """Keep the rows that are not kept already, and say how many those were."""
    kept = set(map(msgspec.json.encode, imported_prices(settings)))
    new = tuple([price for price in prices if msgspec.json.encode(price) not in kept])
    if not new:
        return 0
    content = msgspec.json.format(msgspec.json.encode(_StoredList(FORMAT_VERSION, new)))
    folder = lists_folder(settings)
    # The time puts lists in order, and the process keeps two imports at once apart.
    file = folder / f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{os.getpid()}.json"
    try:
        folder.mkdir(exist_ok=True)
        with file.with_suffix(".part").open("wb") as part:
            part.write(content)
            part.flush()
            os.fsync(part.fileno())
        Path(part.name).replace(file)
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror}. Mend that, and import again.") from None
    return len(new)


def _read(file: Path) -> tuple[Price, ...]:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_Versioned).schema_version) != FORMAT_VERSION:
            raise StoreError(f"The price list {file} has format {found}. Upgrade Playhead to read it.")
        return msgspec.json.decode(content, type=_StoredList).prices
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(f"Cannot read the price list {file}: {error}. Delete it, and import it again.") from None
