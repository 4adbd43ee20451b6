"""The store's folder. The gateway needs it before any database, so imports here stay light."""

from pathlib import Path

from playhead.errors import StoreError
from playhead.settings import Settings


def spool_folder(settings: Settings) -> Path:
    return settings.store_path / "spool"


def prepare(settings: Settings) -> Path:
    """Make the store's folder, private to the user and ignored by git, and give the spool's folder."""
    folder, spool = settings.store_path, spool_folder(settings)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        spool.mkdir(mode=0o700, exist_ok=True)
        if not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n", encoding="utf-8")
    except OSError as error:
        raise StoreError(
            f"Cannot make the store at {folder}: {error.strerror}. Set [store] path to a folder that you can write."
        ) from None
    return spool
