"""Hold the votes, threads and forks in the store against the ledger."""

import json
from collections import Counter, defaultdict

from campaign.votes import PEOPLE

_OUTAGES = ("kill_indexer", "after kill_indexer", "kill_worker", "kill_gateway", "stop_gateway", "tear_spool")
_CONDITIONS = ("full_disk", "locked_database")


class Derived:
    """`records` holds the record of each call by its name, and `replays` are all the others."""

    def __init__(self, store, ledger, records, replays):
        self.counts, self.problems = Counter(), []
        self._store, self._ledger, self._records = store, ledger, records
        self._links = store.links([record.id for record in (*records.values(), *replays)])
        self._check_votes()
        self._check_threads()
        self._check_forks(replays)

    def _expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    def _check_votes(self):
        cast = defaultdict(list)
        for vote in self._ledger.votes:
            cast[vote.call.name, vote.by].append(vote)
            # A call that is gone takes no votes, and nor does one that is not stored yet take `clear`.
            is_unknown = vote.status in (404, 410) and (vote.call.disposable or vote.value == "clear")
            excused = is_unknown or self._ledger.overlaps(vote, *_OUTAGES, *_CONDITIONS)
            self._expect(vote.taken or excused, f"The vote {vote.comment} failed: {vote.status} {vote.said}")
            self.counts["votes taken" if vote.taken else "votes refused or cut short"] += 1
        for name, record in self._records.items():
            # A call that failed may have ended before its provider gave the id under which some votes are waiting.
            call = self._ledger.calls.get(name)
            if call and record.outcome != "ok" and not self._store.find_by_provider_id(call.response_id):
                for by in PEOPLE:
                    self.counts["votes for an id that no reply gave"] += sum(
                        it.id != record.id for it in cast[name, by]
                    )
                    cast[name, by] = [vote for vote in cast[name, by] if vote.id == record.id]
            for by in {each.by for each in record.feedback} | set(PEOPLE):
                found = [(each.value, each.comment) for each in record.feedback if each.by == by]
                possible = _list_outcomes(cast[name, by])
                self._expect(found in possible, f"Call {name} has the votes {found} of {by}, not one of {possible}")
                self.counts["votes stored once, on their call"] += len(found) == 1 and found in possible
        down = sum(any(each.value == "down" for each in record.feedback) for record in self._records.values())
        total = self._store.stats().total.down_calls
        self._expect(total == down, f"The totals count {total} calls with a thumb down, and the records {down}")

    def _check_threads(self):
        calls = {record.id: self._ledger.calls.get(name) for name, record in self._records.items()}
        threads = defaultdict(set)
        for id, link in self._links.items():
            threads[link.thread].add(call.conversation if (call := calls.get(id)) else "a fork or an import")
        for thread, held in threads.items():
            self._expect(len(held) == 1, f"The thread {thread} mixes {held}")
        for id, call in calls.items():
            if call is None or not call.earlier:
                self._expect(self._links[id].parent is None, f"The first step {id} has a parent")
                continue
            link, last = self._links[id], call.earlier[-1]
            earlier = [record and record.id for record in (self._records.get(each.name) for each in call.earlier)]
            self._expect(link.parent in (None, *earlier), f"Call {call.name} follows {link.parent}")
            if last.whole and last.is_distinct and earlier[-1]:
                is_linked = (link.kind, link.parent) == ("continues", earlier[-1])
                self._expect(is_linked, f"Call {call.name} does not continue {last.name}: {link}")
                self.counts["steps linked to the one before"] += is_linked

    def _check_forks(self, replays):
        stored = defaultdict(list)
        for record in replays:
            kept = self._store.exchange(record.id)
            stored[kept.request, kept.response].append(record)
        for command in (each for each in self._ledger.commands if each.args[0] == "replay"):
            sent = self._ledger.fork_calls[command.name]
            found = [stored.pop(pair, []) for pair in sent]
            least = 0 if self._ledger.overlaps(command, "full_disk") else 1
            counts = [len(each) for each in found]
            self._expect(all(least <= each <= 1 for each in counts), f"Fork {command.name} is stored {counts} times")
            if command.status == 0 and all(found):
                self._check_fork(command, [each for each, *_ in found])
        self._expect(not stored, f"The store has {len(stored)} replays that the provider never answered")

    def _check_fork(self, command, records):
        [fork], ids = json.loads(command.printed)["forks"], [record.id for record in records]
        self._expect(fork["records"] == ids, f"Fork {command.name} gave {fork['records']}, but made {ids}")
        parents = [self._links[id].parent for id in ids]
        self._expect(parents == [None, *ids[:-1]], f"The steps {ids} of fork {command.name} follow {parents}")
        steps = {call.id for call in self._ledger.calls.values() if call.conversation == command.subject.conversation}
        originals = [record.replay_of for record in records]
        is_true = originals[0] == command.subject.id and len(steps & set(originals)) == len(ids)
        self._expect(is_true, f"Fork {command.name} from {command.subject.id} replays {originals}")
        self.counts.update({"forks stored whole": 1, "calls of those forks": len(ids)})


def _list_outcomes(votes):
    """What one person's votes may have left. One that got no reply, or a server's error, may have counted."""
    last = [vote for vote in votes if vote.taken][-1:]
    doubtful = [vote for vote in votes if vote.status is None or vote.status >= 500]
    left = [[] if vote.value == "clear" else [(vote.value, vote.comment)] for vote in (*last, *doubtful)]
    return left if last else [[], *left]
