"""The store, as commands open it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from playhead.cli.output import progress
from playhead.text import counted

if TYPE_CHECKING:
    from playhead.ingest.store import Store
    from playhead.settings import Settings

_MOST_COUNTED = 5000


@contextmanager
def current_store(config: Path | None) -> Iterator["Store"]:
    """The store with every call so far in it. Any read would catch up too, but in silence."""
    from playhead.ingest.store import open_store

    with open_store(config) as store:
        with progress("Indexing calls") as report:
            store.catch_up(progress=report)
        yield store


def shared_settings(config: Path | None) -> "Settings":
    """The settings, once the prompts and price lists of a fleet's other machines have been fetched."""
    from playhead.ingest import mirror
    from playhead.settings import load_settings

    settings = load_settings(config)
    mirror.refresh(settings)
    return settings


def why_empty(store: "Store", *, filtered: bool) -> str:
    from playhead.upkeep.moving import has_embedded_records

    if filtered and (calls := store.count(limit=_MOST_COUNTED + 1)):
        held = f"over {counted(_MOST_COUNTED, 'call')}" if calls > _MOST_COUNTED else counted(calls, "call")
        return f"No record matches. The store holds {held}; try fewer terms."
    if not store.database.is_embedded and has_embedded_records(store.settings):
        return (
            f"The database holds no calls, but the embedded store in {store.settings.store_path} does.\n"
            "Copy them over with `playhead migrate`."
        )
    return (
        f"No calls are recorded in {store.settings.store_path} yet.\n"
        "Record a program with `playhead run -- python app.py`, or see it done with `playhead demo`."
    )
