"""`playhead show`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from playhead.cli.options import Config, Json, RecordId
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.text import short_id

if TYPE_CHECKING:
    from playhead.ingest.store import Store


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
    with current_store(config) as store:
        if raw:
            _write_body(store, record_id, raw)
        elif as_json:
            write_json(store.get(record_id).to_dict())
        else:
            from playhead.cli.views.conversation import conversation_view
            from playhead.cli.views.record import RecordHeader, ending_view
            from playhead.wire.reading import read_exchange

            record = store.get(record_id)
            reading = read_exchange(store.exchange(record.id))
            display(
                RecordHeader(record, reading.conversation.tools, full=full),
                *conversation_view(reading.conversation, reading.answer, full=full),
                *ending_view(record),
            )


def _write_body(store: "Store", record_id: str, which: Literal["request", "response"]) -> None:
    from playhead.wire.provenance import caveat

    record = store.get(record_id)
    name = short_id(record.id)
    if record.capture != "everything":
        raise PlayheadError(f"Only the metadata of {name} was kept, so it has no {which}. Leave out --raw to see that.")
    body = store.request(record.id) if which == "request" else store.response(record.id)
    sys.stdout.buffer.write(body)
    if not body:
        tell(f"The {which} of {name} has no bytes. `playhead show {name}` says how the call ended.")
    if record.rebuilt:
        tell(caveat(record.source) or "")
