"""The votes that a filter names by their own words or by who gave them, on calls that may stay."""

from msgspec.structs import replace

from playhead.db import feedback, records
from playhead.db.database import Connection
from playhead.exchange import blank_exchange
from playhead.maintenance.erasure_scope import ErasureScope
from playhead.store.feedback import text_of
from playhead.store.forget_filters import fits_threads
from playhead.wire import DEFAULT_API
from playhead.wire.parse import read_exchange


def find_matching_votes(connection: Connection, scope: ErasureScope) -> dict[bytes, int | None]:
    """The key and record of each vote that has the filter's words, and meets the rest of it with `by` as its user.

    A damaged vote could be anyone's, and so could the words of one that still waits for its call.
    """
    rest, found = scope.per_record.caseless(), {}
    phrases, blank = scope.phrases, read_exchange(blank_exchange(DEFAULT_API.name)).record
    names_user = any(term.field == "user" and not term.negated for term in rest.terms)
    for key, seq, vote in feedback.scan(connection):
        if vote is None or (seq is None and text_of(vote)):
            found[key] = seq
        elif not fits_threads(vote.record or "", scope.threads):
            continue
        elif seq and (phrases or (names_user and vote.by)) and all(each.is_in(text_of(vote)) for each in phrases):
            if all(term.field == "user" for term in rest.terms) and rest.matches(replace(blank, user=vote.by)):
                found[key] = seq
            elif phrases or any(term.field != "user" for term in rest.terms):
                for _, record in records.read_undamaged(connection, [seq]):
                    if rest.matches(replace(record, user=vote.by)) or (phrases and rest.matches(record)):
                        found[key] = seq
    return {key: seq for key, seq in found.items() if seq not in scope.targets}
