"""Moving an embedded store into the one that the settings name. The source is only read."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from playhead.db import exchanges, state
from playhead.db.copying import Copier, Migrated
from playhead.db.database import Database
from playhead.errors import StoreError, option
from playhead.exchange import Exchange
from playhead.files import write_whole
from playhead.progress import Progress
from playhead.settings import Settings
from playhead.settings.schema import StoreSettings
from playhead.spool.drafts import settle_drafts
from playhead.spool.reader import segments
from playhead.store import file_sync
from playhead.store.folder import prepare, spool_folder
from playhead.store.indexer import read_batch
from playhead.store.store import Store


def has_embedded_records(settings: Settings) -> bool:
    """Whether the store's folder has an index with anything in it, whichever database the settings name."""
    with contextlib.closing(_open_embedded(settings.store_path, settings)) as source:
        return source.read_or((0, 0), exchanges.read_last_numbers)[0] > 0


def _open_embedded(folder: Path, settings: Settings) -> Database:
    """The embedded store in a folder, which may have some of its bodies in the same object storage."""
    store = StoreSettings(path=str(folder.resolve()), blobs=settings.store.blobs)
    return Database(msgspec.structs.replace(settings, store=store))


def migrate(target: Store, folder: Path | None = None, *, progress: Progress | None = None) -> Migrated:
    """Copy the embedded store in `folder`, by default the target's own. It carries on from where it last stopped."""
    source = _open_embedded(folder or target.settings.store_path, target.settings)
    _check(source, target.database)
    prepare(target.settings)
    with contextlib.closing(source), target.database.explaining(), target.database.lock("migrate"):
        _copy_files(source.settings.store_path, target.settings)
        copier = Copier(source, target.database)
        for done, total in copier.batches():
            if progress:
                progress(done, total)
        for batch in _read_spooled(source):
            with target.database.reading() as connection:
                ids = {exchange.id for exchange in batch if not (exchange.withheld or exchange.span)}
                copier.moved.records += len(ids - exchanges.find_stored_ids(connection, ids))
            target.indexer.store(batch)
    return copier.moved


def _check(source: Database, target: Database) -> None:
    folder = source.settings.store_path
    if target.is_embedded and folder == target.settings.store_path.resolve():
        raise StoreError(f"The settings still name the embedded store in {folder}. Set `database` in [store] first.")
    if not source.exists():
        raise StoreError(
            f"There is no embedded index in {folder}. Give {option('from')} the folder that holds index.sqlite."
            " If its calls were never read, run `playhead ls` on it first."
        )


def _copy_files(folder: Path, target: Settings) -> None:
    for name in file_sync.list_shared_files(folder) - file_sync.list_shared_files(target.store_path):
        (copy := target.store_path / name).parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(copy, (folder / name).read_bytes())
    file_sync.pull(target)


def _read_spooled(source: Database) -> Iterator[Sequence[Exchange]]:
    """The calls that the source has not indexed yet."""
    settle_drafts(spool_folder(source.settings))
    with source.reading() as connection:
        stored = state.read_offsets(connection)
    for segment in segments(spool_folder(source.settings)):
        start = stored.get(segment.name, 0)
        while (read := read_batch(segment, start))[1] > start:
            batch, start = read
            yield batch
