"""The store as people and programs use it."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import chain

import msgspec

from playhead.db import exchanges, paging, records, scores, spans, steps, tags
from playhead.db.database import Database
from playhead.db.filter_sql import read_recent_values, where_listed, where_replay_of
from playhead.db.pruned import has_pruned_calls
from playhead.db.rollup_stats import read_stats
from playhead.db.rollups import can_answer
from playhead.db.series import Range, Series, Split, build_series
from playhead.db.sql import groups
from playhead.db.stats import Stats, parse_grouping, read_figures, summarise
from playhead.errors import PlayheadError, RecordNotFound
from playhead.exchange import Exchange
from playhead.filters import Filter, parse_filter
from playhead.links import Link
from playhead.progress import Progress
from playhead.record import Record, Score, id_of
from playhead.settings import Settings, load_settings
from playhead.spans import ToolSpan
from playhead.spool.drafts import settle_drafts
from playhead.store import feedback as votes
from playhead.store import file_sync
from playhead.store.derive import complete_record
from playhead.store.folder import prepare, spool_folder
from playhead.store.indexer import Indexer
from playhead.store.reindex import reindex, reindex_if_outdated
from playhead.votes import Feedback
from playhead.wire.parse import ParsedCall

_FIRST_PAGE = 500
_LARGEST_PAGE = 100_000


def open_store(config: str | os.PathLike[str] | None = None) -> "Store":
    """The store that the settings file `config` names; by default, the one that commands in this folder use."""
    return Store(load_settings(config))


def store_or_default(store: "Store | None") -> "contextlib.AbstractContextManager[Store]":
    """The caller's store, which stays open after the block, or else the default one, which does not."""
    return contextlib.nullcontext(store) if store else open_store()


def feedback(
    record: Record | str, value: str, *, comment: str | None = None, by: str | None = None, store: "Store | None" = None
) -> Feedback | None:
    """Give a call a thumb `up` or `down`, in place of any earlier vote `by` the same person. `clear` takes that back.

    The provider's response id also names a call. If the call is not in the store yet, the vote waits a day for it.
    """
    with store_or_default(store) as opened:
        if str(value).strip().lower() == "clear":
            opened.remove_feedback(id_of(record), by=by)
            return None
        return opened.add_feedback(id_of(record), value, comment=comment, by=by, wait=True)


class Store(contextlib.AbstractContextManager["Store"]):
    """Recorded calls. Every read sees each call whose reply has ended, whether a server is running or not.

    Wherever an id is asked for, a unique prefix, `last`, or the provider's response or request id will do.
    Threads may share a store.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.indexer = Indexer(self.database, spool_folder(settings))
        self._is_current = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the store's files."""
        self.database.close()

    def catch_up(self, *, progress: Progress | None = None) -> None:
        """Index the calls waiting in the spool, as every read does. After an upgrade, also reindex the store once.

        `progress` gets the work done and the total.
        """
        self.index_waiting(progress=progress)
        if not self._is_current and self.database.exists():
            reindex_if_outdated(self.database, progress)
            self._is_current = True

    def index_waiting(self, *, progress: Progress | None = None) -> None:
        """Only index the calls waiting in the spool, for a caller that cannot wait for a reindex."""
        settle_drafts(spool_folder(self.settings))
        self.indexer.drain(progress)
        if self.settings.store.queue:
            from playhead.store.batches import Batches

            # After the spool, since a call leaves that only once its batch has a receipt.
            with self.database.explaining():
                Batches(self.settings).index_own(self.indexer)

    def get(self, id: str = "last") -> Record:
        """One full record."""
        return self._read(id, with_request=False).record

    def find(
        self,
        filter: str | Sequence[str] | Filter = "",
        *,
        limit: int | None = None,
        summary: bool = False,
        before: str | None = None,
    ) -> Iterator[Record]:
        """The records that match, newest first, read as they are needed.

        A `summary` has no response and is much quicker to read. `before` is the last id of the previous page.
        """
        if limit is not None and limit < 0:
            raise PlayheadError(f"The limit cannot be {limit}. Give 0 or more.")
        parsed, start = parse_filter(filter), None
        where_listed(parsed)  # A term with nothing to search for is refused now, and not at the first record.
        if before is not None:
            seq, _ = self._identify(before)
            with self.database.reading() as connection:
                start = records.find_position(connection, seq)
        pages = self._pages(parsed, start, limit) if self._has_records() else ()
        return chain.from_iterable(self._records(page, summary=summary) for page in pages)

    def oldest_first(
        self, filter: str | Sequence[str] | Filter = "", *, progress: Progress | None = None
    ) -> Iterator[Record]:
        """The summaries of the records that match when iteration starts. `progress` gets the count and the total."""
        condition = where_listed(parse_filter(filter))
        self.catch_up()
        numbers: Sequence[int] = self.database.read_or((), partial(records.find_oldest, condition=condition))
        for done, record in enumerate(self._records(numbers, summary=True), 1):
            yield record
            if progress:
                progress(done, len(numbers))

    def count(self, filter: str | Sequence[str] | Filter = "", *, limit: int | None = None) -> int:
        """How many records `find` would give. Counting stops at `limit`."""
        where_listed(parsed := parse_filter(filter))  # A term with nothing to search for is refused in any store.
        if not self._has_records():
            return 0
        with self.database.reading() as connection:
            return records.count(connection, paging.where_indexed(connection, parsed), limit)

    def stats(
        self,
        filter: str | Sequence[str] | Filter = "",
        *,
        by: str = "model",
        limit: int | None = None,
        exact: bool = False,
    ) -> Stats:
        """The calls, errors, cost, latency and score of the records that `find` would give, for each value of `by`.

        `by` is a field such as model, day, tool or metadata.KEY, or a term such as is:tool_error, which gives the
        groups yes and no. `limit` caps the groups. Of very many calls, the latency percentiles may be within about 2%
        unless `exact` is set; `latency_estimated` says so.
        """
        if limit is not None and limit < 1:
            raise PlayheadError(f"The limit cannot be {limit}. Give 1 or more.")
        parsed = parse_filter(filter)
        where_listed(parsed)  # A term with nothing to search for is refused even if the store is empty.
        by = parse_grouping(by)
        if not self._has_records():
            return summarise((), by, limit)
        with self.database.reading() as connection:
            if not exact and (found := read_stats(connection, parsed, by, limit)):
                return found
            condition = paging.where_indexed(connection, parsed)
            return summarise(read_figures(connection, condition, by, parsed.zone), by, limit, parsed.zone)

    def recent_values(self, field: str) -> list[str]:
        """The values that a filter's field, such as `model` or `tag`, has in recent calls, the latest first."""
        self.catch_up()
        return self.database.read_or([], partial(read_recent_values, field=field))

    def series(
        self,
        filter: str | Sequence[str] | Filter = "",
        *,
        by: Split = "scenario",
        during: Range | tuple[datetime, datetime] | None = None,
        exact: bool = False,
    ) -> Series:
        """The figures of `stats` over time, for each scenario, model or prompt version, and where those changed.

        `during` is 1h, 24h, 7d, 30d, all or two moments; by default all, or 30d for longer traffic that goes on.
        A filter that has to read very many records reads a sample unless `exact` is set; `sampled_one_in` says so.
        """
        parsed = parse_filter(filter)
        if not self._has_records():
            return build_series(None, parsed, by, during)
        with self.database.reading() as connection:
            found = build_series(connection, parsed, by, during, exact=exact)
        return msgspec.structs.replace(found, lacks_pruned=not can_answer(parsed) and has_pruned_calls(self.database))

    def exchange(self, id: str) -> Exchange:
        """All that was kept of a call: its headers, bodies and times."""
        return self._load(self._identify(id)[0], with_request=True)

    def reading(self, id: str) -> ParsedCall:
        """The full record, with its request and reply in the form that every API shares."""
        return self._read(id, with_request=True)

    def request(self, id: str) -> bytes:
        """The exact bytes sent to the provider."""
        return self.exchange(id).request

    def response(self, id: str) -> bytes:
        """The exact bytes that the provider sent, with any content coding removed."""
        return self._load(self._identify(id)[0], with_request=False).response

    def tag(self, id: str, *, add: Iterable[str] = (), remove: Iterable[str] = ()) -> Record:
        """Add tags, then remove tags, and give the record as it now is."""
        added = [tags.check_name(name) for name in _as_names(add)]
        removed = [name.strip() for name in _as_names(remove)]
        seq, id = self._identify(id)
        with self.database.writing() as connection:
            tags.change(connection, seq, added, removed)
        return self.get(id)

    def add_scores(self, id: str, given: Iterable[Score]) -> None:
        """Keep scores beside a record, each in place of any of the same name. Its evaluation then includes them."""
        seq, _ = self._identify(id)
        with self.database.writing() as connection:
            scores.put(connection, seq, given)

    def add_feedback(
        self, id: str, value: str, *, comment: str | None = None, by: str | None = None, wait: bool = False
    ) -> Feedback:
        """Keep a vote beside a record. With `wait`, a whole id may name a call that is not in the store yet."""
        given = votes.mask_feedback(votes.make_feedback(value, comment, by), self.settings.provider_keys)
        if wait and votes.is_whole_id(name := id.strip()):
            if not self._has_records():
                prepare(self.settings)
        else:
            _, name = self._identify(id)
        with self.database.writing() as connection:
            return votes.add(connection, name, given)

    def remove_feedback(self, id: str, *, by: str | None = None) -> bool:
        """Take back one person's vote, even one that still waits for its call, and say whether there was one."""
        person = votes.mask_feedback(votes.make_feedback("up", None, by), self.settings.provider_keys).by
        if votes.is_whole_id(name := id.strip()) and self.database.exists():
            with self.database.writing() as connection:
                if votes.withdraw_waiting(connection, name, person):
                    return True
        seq, _ = self._identify(id)
        with self.database.writing() as connection:
            return votes.withdraw(connection, seq, person)

    def feedback(self, ids: Iterable[str]) -> dict[str, list[Feedback]]:
        """The votes on each of the records with these whole ids, oldest first. One with no vote is left out."""
        self.catch_up()
        return self.database.read_or({}, partial(votes.read, ids=list(_as_names(ids))))

    def replays(self, id: str, *, key: str | None = None) -> list[Record]:
        """The replays of a record, oldest first; with `key`, only those made under that key."""
        _, id = self._identify(id)
        with self.database.reading() as connection:
            found = records.find_newest(connection, where_replay_of(id, key), None)
        return list(self._records([position.seq for position in reversed(found)], summary=False))

    def links(self, ids: Iterable[str]) -> dict[str, Link]:
        """Each record's place in its thread, by id. The ids are whole ones, and any that is unknown is left out."""
        self.catch_up()
        return self.database.read_or({}, partial(steps.read_links, ids=list(_as_names(ids))))

    def find_by_provider_id(self, id: str) -> list[Record]:
        """The summaries of the records whose response or request has this id at the provider."""
        self.catch_up()
        numbers: list[int] = self.database.read_or([], partial(steps.find_by_provider_id, id=id))
        return list(self._records(numbers, summary=True))

    def spans(self, ids: Iterable[str]) -> list[ToolSpan]:
        """The runs of tools and retrievers that followed the records with these whole ids, oldest first."""
        self.catch_up()
        return self.database.read_or([], partial(spans.read, record_ids=_as_names(ids)))

    def reindex(self, *, progress: Progress | None = None) -> int:
        """Derive every record and the word index again from the stored bytes, and give the number of records.

        Tags, price rows and slow evaluators' scores stay as they are. `progress` gets the steps done and the total.
        """
        return reindex(self.database, progress) if self._has_records() else 0

    def _has_records(self) -> bool:
        self.catch_up()
        return self.database.exists()

    def _identify(self, id: str) -> tuple[int, str]:
        """The sequence number and whole id of a record."""
        if self._has_records():
            with self.database.reading() as connection:
                if id.strip().lower() != "last":
                    return exchanges.identify(connection, id.strip())
                for position in records.find_latest(connection, where_listed(Filter())):
                    return position.seq, records.read_summary(connection, position.seq).id
        raise RecordNotFound(
            f"There is no record {id[:60]!r}: no call has been recorded in {self.settings.store_path} yet."
            " Record some with `playhead run -- COMMAND`."
        )

    def _pages(self, filter: Filter, start: records.Position | None, limit: int | None) -> Iterator[list[int]]:
        # Each page repeats a search's work, so pages grow; they hold only numbers.
        size = _FIRST_PAGE
        while limit != 0:
            size = min(size, limit or size)
            with self.database.reading() as connection:
                page = paging.find_page(connection, filter, size, start)
            yield [position.seq for position in page]
            if len(page) < size:
                return
            start, limit, size = page[-1], limit and limit - size, min(size * 8, _LARGEST_PAGE)

    def _records(self, numbers: Sequence[int], *, summary: bool) -> Iterator[Record]:
        # No connection is held while the caller has a record, however long it takes over it.
        for group in groups(numbers):
            with self.database.reading() as connection:
                found = list(records.read_summaries(connection, group))
            for seq, record in found:
                with contextlib.suppress(RecordNotFound):  # It was erased since it was listed.
                    yield record if summary else complete_record(record, self._load(seq, with_request=False)).record

    def _read(self, id: str, *, with_request: bool) -> ParsedCall:
        seq, _ = self._identify(id)
        with self.database.reading() as connection:
            summary = records.read_summary(connection, seq)
        return complete_record(summary, self._load(seq, with_request=with_request))

    def _load(self, seq: int, *, with_request: bool) -> Exchange:
        with self.database.reading() as connection:
            exchange = exchanges.load(connection, seq, with_request=with_request)
        file_sync.pull_for(self.settings, [exchange])
        return exchange


def _as_names(names: Iterable[str]) -> Iterable[str]:
    """Wrap a single name in a list, so that it is not read letter by letter."""
    return [names] if isinstance(names, str) else names
