"""`playhead show`."""

import sys
from typing import Annotated, Literal

import typer

from playhead.cli.options import Config, Json, RecordId
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError


def show(
    record_id: RecordId = "last",
    raw: Annotated[
        Literal["request", "response"] | None,
        typer.Option(case_sensitive=False, help="Write the exact bytes of one body, and nothing else."),
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Fold no long part and no long history.")] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Show one record as a conversation."""
    if raw and as_json:
        raise PlayheadError("--raw writes exact bytes, which need not be JSON. Leave out --raw or --json.")
    from playhead.wire.provenance import caveat

    with current_store(config) as store:
        if raw:
            sys.stdout.buffer.write(store.request(record_id) if raw == "request" else store.response(record_id))
            if (record := store.get(record_id)).rebuilt:
                tell(caveat(record.source) or "")
        elif as_json:
            write_json(store.get(record_id).to_dict())
        else:
            from playhead.cli.views.conversation import conversation_view
            from playhead.cli.views.record import Header, ending_view
            from playhead.wire.reading import read_exchange

            record = store.get(record_id)
            reading = read_exchange(store.exchange(record.id))
            display(
                Header(record, reading.conversation.tools, full=full),
                *conversation_view(reading.conversation, reading.answer, full=full),
                *ending_view(record),
            )
