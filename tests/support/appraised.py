"""Calls put straight into the spool, to be priced and scored as a gateway's would be."""

from msgspec.structs import replace

from playhead.settings import load_settings
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot

from support import spooling


def spool(*exchanges):
    """Spool the exchanges under the working folder's present settings."""
    settings = load_settings()
    prepare(settings)
    snapshot = Snapshots(settings.store_path).keep(make_snapshot(settings))
    return spooling.spool(*[replace(each, snapshot=snapshot) for each in exchanges])
