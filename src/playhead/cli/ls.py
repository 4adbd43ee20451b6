"""`playhead ls`."""

from typing import Annotated

import typer

from playhead.cli.options import Config, FilterTerms, Json
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store, why_empty


def ls(
    terms: FilterTerms = None,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to list at most.")] = 20,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List records, newest first.

    A bare word or a quoted phrase searches the text, and `not:` before a term negates it. Replays are left out unless
    the filter has `is:replay`. Times are local.
    """
    with current_store(config) as store:
        if as_json:
            for record in store.find(terms or (), limit=limit, summary=True):
                write_json(record.to_dict(summary=True))
            return
        from playhead.cli.views.listing import Listing

        records = list(store.find(terms or (), limit=limit + 1, summary=True))
        if not records:
            tell(why_empty(store, filtered=bool(terms)))
            return
        display(Listing(records[:limit]))
        if len(records) > limit:
            tell("There are more. Raise --limit, or narrow the filter.")
