"""`playhead reindex`."""

from playhead.cli.options import Config, Json
from playhead.cli.output import progress, write_json
from playhead.cli.store import current_store
from playhead.text import counted


def reindex(as_json: Json = False, config: Config = None) -> None:
    """Read every record again from its stored bytes.

    Run it after an upgrade, so that old records gain what the new version can read. Tags are kept.
    """
    with current_store(config) as store, progress("Reindexing") as report:
        records = store.reindex(progress=report)
    if as_json:
        write_json({"records": records})
    else:
        print(f"Reindexed {counted(records, 'record')}.")
