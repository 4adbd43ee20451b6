"""Commands that read and label records: ls, show, stats, diff, tag and budgets."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from playhead.cli.common import Config, FilterTerms, Json, RecordId, current_store, describe_hint, explain_empty
from playhead.cli.output import display, tell, write_json, write_result
from playhead.errors import PlayheadError
from playhead.text import counted, one_line, short_id

if TYPE_CHECKING:
    from playhead.store.store import Store


_ROWS = 30
_MORE = "There are more. Raise --limit, or narrow the filter."
_WAITING = "That call has not reached the store. The vote will wait a day for it."
By = Annotated[
    str,
    typer.Option(
        "--by",
        metavar="FIELD",
        help="model, scenario, prompt, version, provider, session, user, release, day, feedback, failed, finish, tool,"
        " tool_error, request, answer or metadata.KEY. A term such as is:tool_error gives the groups yes and no.",
    ),
]
Limit = Annotated[
    int | None,
    typer.Option("--limit", "-n", metavar="N", min=1, help=f"How many groups at most: {_ROWS}, or all with --json."),
]


def ls(
    terms: FilterTerms = None,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to list at most.")] = 20,
    threads: Annotated[
        bool, typer.Option("--threads", help="List only final answers, each with the totals of its thread.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """List records, newest first.

    A bare word or a quoted phrase searches the text, and `not:` before a term negates it. Replays are left out unless
    the filter has `is:replay`. Times are local.
    """
    with current_store(config) as store:
        if threads:
            _list_threads(store, terms or [], limit, as_json)
            return
        _list_records(store, terms or [], limit, as_json)


def _list_records(store: "Store", terms: list[str], limit: int, as_json: bool) -> None:
    from playhead.store.listing import MOST_COUNTED, count_matches, find_listed

    # JSON is written as it is read, however long the list.
    records, filter, hints = find_listed(store, terms, 1 if as_json else limit + 1)
    if as_json:
        for record in store.find(filter, limit=limit, summary=True) if records else ():
            write_json(record.to_dict(summary=True))
    elif not records:
        tell(explain_empty(store, terms, hints))
        return
    else:
        from playhead.cli.views.listing import Listing

        display(Listing(records[:limit]))
    for hint in hints:
        tell(describe_hint(hint))
    if len(records) > limit:
        total = count_matches(store, filter, max(limit, MOST_COUNTED) + 1)
        of = f"over {total - 1:,}" if total > max(limit, MOST_COUNTED) else f"{total:,}"
        tell(f"These are the newest {limit:,} of {of} records. Raise --limit, or narrow the filter.")


def _list_threads(store: "Store", terms: list[str], limit: int, as_json: bool) -> None:
    from playhead.cli.views.listing import thread_listing
    from playhead.threads.totals import list_threads

    rows = list_threads(store, terms, limit + 1)
    if as_json:
        write_json(*(final.to_dict(summary=True) | {"thread": totals} for final, totals in rows[:limit]))
    elif not rows:
        tell(explain_empty(store, terms))
    else:
        display(thread_listing(rows[:limit]))
        if len(rows) > limit:
            tell(_MORE)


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
    """Show one record as a conversation, or a whole run as a waterfall.

    For a run, give `thread:ID`, `session:S` or `trace:T` in place of the id.
    """
    from playhead.threads.thread import is_group

    if raw and as_json:
        raise PlayheadError("--raw writes exact bytes, which need not be JSON. Leave out --raw or --json.")
    if raw and is_group(record_id):
        raise PlayheadError("--raw writes the bytes of one call. Give the id of one step, or leave out --raw.")
    with current_store(config) as store:
        if is_group(record_id):
            _show_thread(store, record_id, full=full, as_json=as_json)
        elif raw:
            _write_body(store, record_id, raw)
        elif as_json:
            write_json(store.get(record_id).to_dict())
        else:
            _show_record(store, record_id, full=full)


def _show_record(store: "Store", record_id: str, *, full: bool) -> None:
    from playhead.cli.views.conversation import conversation_view
    from playhead.cli.views.record import ending_view, header_view
    from playhead.threads.history import read_whole

    (conversation, answer, record), history = read_whole(store, store.reading(record_id))
    link = store.links([record.id]).get(record.id)
    in_thread = bool(link and (link.parent or not link.is_final))
    display(
        *header_view(record, conversation.tools, full=full, history=history and history.note, in_thread=in_thread),
        *conversation_view(conversation, answer, full=full),
        *ending_view(record),
    )


def _show_thread(store: "Store", ref: str, *, full: bool, as_json: bool) -> None:
    from playhead.cli.views.thread import thread_view
    from playhead.threads.content import thread_json
    from playhead.threads.thread import load_thread

    thread = load_thread(store, ref)
    if as_json:
        write_json(thread_json(store, thread))
    else:
        display(*thread_view(store, thread, full=full))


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


def stats(
    terms: FilterTerms = None,
    by: By = "model",
    limit: Limit = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Read every record, for exact latency percentiles of very many calls.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Total the calls, errors, cost, latency and score of each group of records.

    The costliest group comes first, or the newest day. Replays are left out unless the filter has `is:replay`.
    """
    from playhead.db.pruned import has_pruned_calls
    from playhead.filters import Filter, parse_filter

    chosen = parse_filter(terms or ())
    chosen = Filter(chosen.terms, chosen.zone or "local")
    with current_store(config) as store:
        found = store.stats(chosen, by=by, limit=limit if as_json else limit or _ROWS, exact=exact)
        if has_pruned_calls(store.database):
            tell("Some calls have been pruned. These totals cover only what remains; the overview counts them all.")
        if as_json:
            write_json(*({found.by: group.key, **msgspec.structs.asdict(group)} for group in found.groups))
            return
        if not found.groups:
            tell(explain_empty(store, terms))
            return
    from playhead.cli.views.tables import stats_table

    display(stats_table(found))
    if unpriced := found.total.unpriced_calls:
        tell(f"The cost leaves out {counted(unpriced, 'call')} with no known price.")
    if estimated := found.total.estimated_calls:
        tell(f"~ marks estimates: the provider gave no final token counts for {counted(estimated, 'call')}.")
    if found.total.latency_estimated:
        tell("~ marks latencies that are within about 2%. Add --exact to read every record.")
    if hidden := found.group_count - len(found.groups):
        tell(f"The total includes {counted(hidden, 'more group')}. Raise --limit to see them.")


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
    state = f"is tagged {one_line(', '.join(record.tags))}" if record.tags else "has no tags"
    write_result(record.to_dict(summary=True), f"{short_id(record.id)} {state}", as_json=as_json)


def feedback(
    record_id: RecordId,
    value: Annotated[str, typer.Argument(metavar="up|down|clear", help="The vote, or `clear` to take it back.")],
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="What was good or bad.")] = None,
    by: Annotated[str, typer.Option(metavar="NAME", help="Who says so. It replaces their earlier vote.")] = "reviewer",
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Give a call a thumb up or down.

    Find such calls with `playhead ls feedback:down`, and what they share with `playhead triage`.
    """
    with current_store(config) as store:
        if value.strip().lower() == "clear":
            cleared = store.remove_feedback(record_id, by=by)
            said = "The vote by {} was taken back." if cleared else "That call has no vote by {}."
            write_result({"cleared": cleared}, said.format(one_line(by)), as_json=as_json)
            return
        # On one machine every finished call is in the store, so an unknown id is a mistake.
        kept = store.add_feedback(record_id, value, comment=comment, by=by, wait=not store.database.is_embedded)
    said = f"{short_id(kept.record)} has a thumb {kept.value}." if kept.record else _WAITING
    write_result(kept, said, as_json=as_json)
    if comment and comment.strip() and not kept.comment:
        tell("The comment was not kept, since the store holds only this call's metadata.")


def diff(first: RecordId, second: RecordId, as_json: Json = False, config: Config = None) -> None:
    """Show what differs between two records: the recipe, the messages and the answer. No model is called.

    Given `thread:ID`, `session:S` or `trace:T`, it shows where two runs parted.
    """
    from playhead.experiments.diff import diff as find_difference
    from playhead.experiments.thread_diff import ThreadDifference

    with current_store(config) as store:
        difference = find_difference(first, second, store=store)
    if as_json:
        write_json(difference)
    elif isinstance(difference, ThreadDifference):
        from playhead.cli.views.thread import thread_difference_view

        display(*thread_difference_view(difference))
    else:
        from playhead.cli.views.diff import difference_view

        display(*difference_view(difference))


def budgets(as_json: Json = False, config: Config = None) -> None:
    """List each budget with what it has spent in its present day or month."""
    from playhead.gateway.budgets.limits import Budgets

    with current_store(config) as store:
        statuses = Budgets(store.settings).standings()
    if as_json:
        write_json(*statuses)
    elif statuses:
        from playhead.cli.views.tables import budgets_table

        display(budgets_table(statuses))
    else:
        tell('There are no budgets. Add one to playhead.toml:\n\n[[budgets]]\nlimit_usd = 100\nperiod = "month"')
