"""Imported price lists, kept in the store folder: one numbered file each, never changed."""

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


def stored_lists(settings: Settings) -> list[tuple[Price, ...]]:
    """The rows of each list, oldest import first."""
    return [_read(file) for file in sorted(lists_folder(settings).glob("*.json"))]


def _read(file: Path) -> tuple[Price, ...]:
    try:
        content = file.read_bytes()
        if (found := msgspec.json.decode(content, type=_Versioned).schema_version) != FORMAT_VERSION:
            raise StoreError(f"The price list {file} has format {found}. Upgrade Playhead to read it.")
        return msgspec.json.decode(content, type=_StoredList).prices
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(f"Cannot read the price list {file}: {error}. Delete it, and import it again.") from None
