"""`playhead tag`."""

from typing import Annotated

import typer

from playhead.cli.options import Config, Json, RecordId
from playhead.cli.output import write_json
from playhead.cli.store import current_store
from playhead.text import one_line, short_id


def tag(
    record_id: RecordId,
    tags: Annotated[list[str], typer.Argument(metavar="TAG", help="The tags to add, or to remove.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take these tags off instead.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Add tags to a record, or remove them.

    Find tagged records with `playhead ls tag:NAME`.
    """
    with current_store(config) as store:
        record = store.tag(record_id, remove=tags) if remove else store.tag(record_id, add=tags)
    if as_json:
        write_json(record.to_dict(summary=True))
    elif record.tags:
        print(f"{short_id(record.id)} is tagged {one_line(', '.join(record.tags))}")
    else:
        print(f"{short_id(record.id)} has no tags")
