"""Works out what `forget` must erase: the records that match its filter, and those that were made from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from playhead.db import chain, pruned_lineage, records, spending, tags
from playhead.db.database import Connection
from playhead.db.delete import ErasureTarget, count_labels, find_continuations, load_targets
from playhead.db.exchanges import load_envelopes
from playhead.db.filter_sql import HAS_PROMPT, CaselessFilter, where_matching
from playhead.db.pruned_lineage import PrunedMetadata, PrunedRecord
from playhead.db.sql import groups
from playhead.filters import Filter, Term
from playhead.record import Record
from playhead.store.forget_filters import fits_threads
from playhead.store.phrase_scan import Phrase, find_exchanges_with

_NAMES = ("scenario", "user", "session")
_RELEASE_AND_TAG = ("release", "tag")


class ErasureScope:
    """The records to be erased. `matched` counts the `targets` that the filter itself names.

    `ids` has the targets' ids, and those of the pruned and forgotten records that lead to them. With no `filter`, it
    holds only what was made from records that are forgotten already.
    """

    def __init__(self, connection: Connection, filter: Filter | None) -> None:
        self._connection, self._filter = connection, filter or Filter()
        self.targets: dict[int, ErasureTarget] = {}
        self.ids: set[str] = set()
        self.phrases = [
            Phrase(str(term.value)) for term in self._filter.terms if term.field == "text" and not term.negated
        ]
        self._holders = find_exchanges_with(connection, self.phrases) if self.phrases else None
        self._made_from: dict[str, list[str]] = defaultdict(list)
        self._pruned: dict[str, PrunedRecord] = {}
        self._unknown: set[str] = set()
        self.without_phrases = Filter(
            tuple(term for term in self._filter.terms if term.field != "text" or term.negated)
        )
        self.threads = [
            (pruned_lineage.find_thread(connection, str(term.value)), term.negated)
            for term in self._filter.terms
            if term.field == "thread"
        ]
        """The ids of the steps for each `thread:` term, and whether it is negated."""
        self.per_record = Filter(tuple(term for term in self.without_phrases.terms if term.field != "thread"))
        lineage = pruned_lineage.read_lineage(connection)
        gone = self._read_pruned(lineage)
        for id, sources in lineage.items():
            for source in sources:
                self._made_from[source].append(id)
        matched = self._find_matching() if filter else []
        self.matched = len(matched)
        self.add(each.id for each in matched)
        if self._holders is None:
            self.add(gone)
        else:
            # A pruned call's words are gone with it, but what was made from it may show that it had them.
            made = load_targets(self._connection, "id", self._find_descendants(gone))
            self.add(each.id for each in made if each.seq in self._holders)
        if all(term.field in ("user", "session") and not term.negated for term in self._filter.terms):
            self.add(self._unknown.intersection(each.replay_of for each in matched))  # A replay has its call's labels.
        # Such a call was under way when its source was forgotten, or the work was cut short.
        self.add(self.find_forgotten(self._made_from))

    def add(self, ids: Iterable[str]) -> None:
        """Add these records, and all that was made from them."""
        new = self._find_descendants(set(ids) - self.ids) - self.ids
        self.ids |= new
        self.targets |= {each.seq: each for each in load_targets(self._connection, "id", new)}

    def add_trials(self, finding_id: str) -> None:
        """Add the trials of an explanation, if they were stored without their sources."""
        trials = records.find_numbers(self._connection, where_matching(Filter((Term("finding", "=", finding_id),))))
        if not any(each.origin.sources for each in load_envelopes(self._connection, trials).values()):
            self.add(each.id for each in load_targets(self._connection, "seq", trials))

    def find_forgotten(self, ids: Iterable[str]) -> set[str]:
        """The ids among these that an earlier run erased."""
        return set(chain.find_tombstones(self._connection, ids, "forgotten"))

    def list_pruned(self) -> list[PrunedRecord]:
        """The pruned records that become forgotten ones."""
        return [each for id, each in self._pruned.items() if id in self.ids]

    def list_replay_keys(self) -> set[tuple[str, str]]:
        """The original record and the key of each replay that is erased and has a key."""
        replays: list[ErasureTarget | PrunedMetadata] = [
            *self.targets.values(),
            *[each.metadata for each in self.list_pruned() if each.metadata],
        ]
        return {(each.replay_of, each.replay_key) for each in replays if each.replay_of and each.replay_key}

    def find_unused_names(self, holders: Iterable[str]) -> set[str]:
        """The scenarios, users and sessions that no record will carry afterwards. `holders` are the budgets'."""
        asked = [term for term in self._filter.caseless().terms if term.field in _NAMES and not term.negated]
        held = [name for name in holders if any(term.names_any([name]) for term in asked)]
        erased = [getattr(target, field) for target in self.targets.values() for field in _NAMES]
        pruned = [name for each in self._read_pruned_sums() for name in (each.user, each.session)]
        return self._keep_unused(erased, [*pruned, *held, *self._list_filter_values(_NAMES)], _NAMES)

    def find_unused_releases_and_tags(self) -> set[str]:
        """The releases and tags that no record will carry afterwards."""
        erased = [target.release for target in self.targets.values()]
        erased += [tag for held in tags.read(self._connection, list(self.targets)).values() for tag in held]
        pruned = [label for each in self._read_pruned_sums() for label in (each.release, *each.tags)]
        return self._keep_unused(erased, [*pruned, *self._list_filter_values(_RELEASE_AND_TAG)], _RELEASE_AND_TAG)

    def count_sharing(self) -> int:
        """How many records that stay hold the filter's words or, if it has none, repeat an erased call's messages."""
        calls = [seq for seq, each in self.targets.items() if each.kind == "call"]
        holders = find_continuations(self._connection, calls) if self._holders is None else self._holders
        return len(holders - self.targets.keys())

    def count_untraceable(self) -> int:
        """How many calls that stay were made from records that release 0.1.0 pruned, and left no labels."""
        sources = self._unknown - self.ids
        made = {id for source in sources for id in self._made_from.get(source, ())}
        return len(made - self.ids - self._pruned.keys())

    def list_templates(self) -> set[str]:
        """The hashes of the templates that the erased replays and imported calls were rendered from."""
        stored = (
            each for seqs in groups(list(self.targets)) for each in load_envelopes(self._connection, seqs).values()
        )
        used = {
            each.prompt.template_hash for each in stored if each.prompt and (each.origin.kind != "call" or each.source)
        }
        return used.union(filter(None, (each.metadata.template_hash for each in self.list_pruned() if each.metadata)))

    def find_needed_templates(self, templates: Collection[str]) -> set[str]:
        """The templates that must be kept, because a remaining record or a live call was rendered from them."""
        return {
            each.prompt.template_hash
            for seqs in groups(records.find_numbers(self._connection, HAS_PROMPT) if templates else [])
            for seq, each in load_envelopes(self._connection, seqs).items()
            if each.prompt and (seq not in self.targets or (each.origin.kind == "call" and not each.source))
        }.intersection(templates)

    def _list_filter_values(self, fields: Collection[str]) -> list[str]:
        return [str(term.value) for term in self._filter.terms if term.field in fields and not term.negated]

    def _read_pruned_sums(self) -> Iterable[Record]:
        """The sums that pruned records left for budgets, where the filter asks only for what a sum keeps."""
        if any(term.field not in _NAMES + _RELEASE_AND_TAG for term in self._filter.terms):
            return ()
        return filter(self._filter.caseless().matches, spending.read_pruned_sums(self._connection))

    def _keep_unused(self, erased: list[str | None], others: list[str | None], fields: Iterable[str]) -> set[str]:
        """The values that no record will hold in these fields once the `erased` ones are gone."""
        values = {value for value in erased + others if value}
        going, carried = Counter(erased), count_labels(self._connection, fields, values)
        return {value for value in values if carried[value] == going[value]}

    def _find_matching(self) -> list[ErasureTarget]:
        rest = CaselessFilter(self.per_record)
        seqs = records.find_numbers(self._connection, rest.condition)
        if self._holders is not None:
            seqs = [seq for seq in seqs if seq in self._holders]
        seqs = [seq for group in groups(seqs) for seq in rest.narrow(self._connection, group)]
        return [each for each in load_targets(self._connection, "seq", seqs) if fits_threads(each.id, self.threads)]

    def _read_pruned(self, lineage: pruned_lineage.Lineage) -> set[str]:
        """Add the pruned records to `lineage`, and give those that match all of the filter but its words."""
        filter, matched = self.per_record.caseless(), set()
        quoted = pruned_lineage.find_quoted(self._connection, lineage)
        for each in pruned_lineage.read_all(self._connection):
            if self.without_phrases.terms and fits_threads(each.id, self.threads) and each.matches(filter):
                matched.add(each.id)
            if each.metadata and each.metadata.sources:
                lineage[each.id] = set(each.metadata.sources)
            if each.id in matched or each.id in lineage or each.id in quoted:
                self._pruned[each.id] = each
                if each.metadata is None:
                    self._unknown.add(each.id)
        return matched

    def _find_descendants(self, ids: set[str]) -> set[str]:
        """These records, and all that was made from them."""
        found, new = set(ids), ids
        while new := {made for id in new for made in self._made_from.get(id, ())} - found:
            found |= new
        return found
