"""`playhead stats`."""

from typing import Annotated

import msgspec
import typer

from playhead.cli.options import Config, FilterTerms, Json
from playhead.cli.output import display, tell, write_json
from playhead.cli.store import current_store, why_empty
from playhead.text import counted

_ROWS = 30

By = Annotated[
    str,
    typer.Option(
        "--by", metavar="FIELD", help="model, scenario, prompt, version, provider, session, user, release or day."
    ),
]
Limit = Annotated[
    int | None,
    typer.Option("--limit", "-n", metavar="N", min=1, help=f"How many groups at most: {_ROWS}, or all with --json."),
]


def stats(
    terms: FilterTerms = None, by: By = "model", limit: Limit = None, as_json: Json = False, config: Config = None
) -> None:
    """Total the calls, errors, cost, latency and score of each group of records.

    The costliest group comes first, or the newest day. Replays are left out unless the filter has `is:replay`.
    """
    from playhead.filters import Filter, parse_filter
    from playhead.store.thinning import has_thinned

    chosen = parse_filter(terms or ())
    chosen = Filter(chosen.terms, chosen.zone or "local")
    with current_store(config) as store:
        found = store.stats(chosen, by=by, limit=limit if as_json else limit or _ROWS)
        if has_thinned(store.database):
            tell("Some calls have been pruned. These totals cover only what remains; the overview counts them all.")
        if as_json:
            for group in found.groups:
                write_json({found.by: group.key, **msgspec.structs.asdict(group)})
            return
        if not found.groups:
            tell(why_empty(store, filtered=bool(terms)))
            return
    from playhead.cli.views.stats import stats_table

    display(stats_table(found))
    if unpriced := found.total.unpriced_calls:
        tell(f"The cost leaves out {counted(unpriced, 'call')} with no known price.")
    if estimated := found.total.estimated_calls:
        tell(f"~ marks estimates: the provider gave no final token counts for {counted(estimated, 'call')}.")
    if hidden := found.group_count - len(found.groups):
        tell(f"The total includes {counted(hidden, 'more group')}. Raise --limit to see them.")
