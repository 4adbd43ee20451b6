"""Hold the store, and what Playhead said, against the ledger."""

import json
import re
import shutil
from collections import Counter, defaultdict

import playhead
from campaign import callers, commands
from campaign.derived import Derived
from campaign.ledger import Command
from campaign.provider import CALL_HEADER
from playhead.exchange import header
from playhead.server.listen import SHUTDOWN_GRACE_S

from support.project import KEY

_KILLS = ("kill_worker", "kill_gateway", "tear_spool")
_SKIPPED = re.compile(r"Skipped (\d+) bytes at offset (\d+) of the spool file ([\w.-]+):")
_SHRUNK = re.compile(r"The spool file ([\w.-]+) was cut to (\d+) bytes")
_EXCUSES = {
    "full_disk": re.compile("disk|space", re.IGNORECASE),
    "broken_settings": re.compile(r"playhead\.toml"),
}


class Verdict:
    """`fates` counts what became of the calls, and `counts` the votes, links and forks.

    The campaign is passed if there are no `problems`.
    """

    def __init__(self, server, ledger):
        self.fates, self.problems = Counter(), []
        self._ledger = ledger
        # Each call that a wound destroyed must have its excuse below. The chain must hold once that loss is accepted.
        with playhead.open_store(server.settings) as store:
            store.catch_up()
            shutil.rmtree(store.settings.store_path / "lost", ignore_errors=True)
        verified = commands.run(Command(["verify"]), server, ledger)
        ledger.commands.remove(verified)
        self._expect(verified.status == 0, f"verify failed: {verified.said}")
        self._unrecorded = {event["id"] for event in _events(ledger.log) if event.get("recorded") is False}
        self._destroyed = self._reported_wounds(ledger.output)
        self._records = defaultdict(list)
        with playhead.open_store(server.settings) as self._store:
            for record in self._store.find("is:call", summary=True):
                self._records[self._name_of(record)].append(record)
            for call in ledger.calls.values():
                self.fates[self._fate_of(call)] += 1
            for command in ledger.commands:
                self._check_command(command)
            records = {name: found[0] for name, found in self._records.items() if found}
            derived = Derived(self._store, ledger, records, list(self._store.find("is:replay", summary=True)))
        self.counts = derived.counts
        self.problems += derived.problems
        imported = {command.subject.name for command in ledger.commands if command.args[0] == "import"}
        for name in self._records.keys() - ledger.calls.keys() - imported:
            self.problems.append(f"The store has a record of {name}, which nobody sent")
        for line in ledger.output.splitlines():
            self._expect(not re.search('Traceback|"exception"| exception=', line), f"A traceback: {line}")
            self._expect(not _has_key(line), f"A credential in the log: {line}")

    def _expect(self, holds, problem):
        if not holds:
            self.problems.append(problem)

    def _name_of(self, record):
        try:
            return header(self._store.exchange(record.id).request_headers, CALL_HEADER)
        except playhead.PlayheadError as error:
            self.problems.append(f"The record {record.id} cannot be read: {error}")
            return None

    def _fate_of(self, call):
        what = f"Call {call.name} ({call.id}, {call.path}, {call.habit})"
        record = self._one_record(call)
        self._expect(call.status != 200 or call.reply.startswith(call.received), f"{what} received other bytes")
        if not call.whole:
            excused = call.habit in callers.FATAL or self._met_an_outage(call)
            self._expect(excused, f"{what} failed for no reason: {call.status} {call.error} {call.received[-200:]}")
            return "cut short by a fault"
        if record:
            self._expect(record.id == call.id, f"{what} is stored under the id {record.id}")
            self._expect(record.outcome == "ok", f"{what} was answered whole, but is stored as {record.outcome}")
            self._expect(call.id not in self._unrecorded, f"{what} is stored, but was reported as unrecorded")
            return "stored once, exactly"
        if call.id in self._unrecorded and self._ledger.overlaps(call, "full_disk"):
            return "lost to a full disk, and named in the log"
        if call.id in self._destroyed:
            return "destroyed in the spool, and the place reported"
        if call.disposable and self._has_tombstone(call):
            return "pruned by its rule"
        self.problems.append(f"{what} was answered whole, and is lost with no report")
        return "lost with no report"

    def _met_an_outage(self, call):
        # A server that is stopped takes no new calls, but gives those in progress time to end.
        if call.status is None or call.ended - call.began > SHUTDOWN_GRACE_S:
            return self._ledger.overlaps(call, *_KILLS, "stop_gateway")
        return self._ledger.overlaps(call, *_KILLS)

    def _one_record(self, call):
        records = self._records.get(call.name, [])
        self._expect(len(records) <= 1, f"Call {call.name} is stored {len(records)} times")
        for record in records:
            kept = self._store.exchange(record.id)
            exact = kept.response == call.reply if call.whole else call.reply.startswith(kept.response)
            self._expect(exact and kept.request == call.request, f"Call {call.name} is stored with other bytes")
            self._expect(not _has_key(repr(kept.request_headers)), f"Call {call.name} is stored with its key")
        return records[0] if records else None

    def _has_tombstone(self, call):
        try:
            self._store.get(call.id)
        except playhead.PlayheadError as error:
            return "was erased" in str(error)
        return False

    def _reported_wounds(self, output):
        """The ids in the frames that were damaged, where Playhead named that very file and place."""
        places = [(name, int(at), int(at) + int(size)) for size, at, name in _SKIPPED.findall(output)]
        places += [(name, int(size), int(size)) for name, size in _SHRUNK.findall(output)]
        ids = set()
        for wound in self._ledger.wounds:
            for name, start, end in places:
                torn_here = wound.fault == "tear_spool" and end == wound.offset
                if name == wound.segment:
                    ids |= {id for id, at in wound.frames.items() if torn_here or start <= at < end}
        for name in {name for name, _, _ in places} - {wound.segment for wound in self._ledger.wounds}:
            # A kill, or a full disk, can cut a write short. Its caller had no whole answer then, or is named as lost.
            self._expect(f"{name}: its bytes are damaged" not in output, f"{name} was damaged, by no fault")
        return ids

    def _check_command(self, command):
        (verb, *_), call = command.args, command.subject
        record = self._one_record(call) if verb == "import" else call and next(iter(self._records[call.name]), None)
        if command.status:
            excused = any(
                self._ledger.overlaps(command, f) and says.search(command.said) for f, says in _EXCUSES.items()
            )
            lost = verb in ("tag", "replay") and record is None and "No record id" in command.said
            # An earlier step of the thread may be pruned while the fork reads it.
            pruned = verb == "replay" and any(
                each.disposable and f"{each.id} was erased (pruned)" in command.said
                for each in self._ledger.calls.values()
                if each.conversation == call.conversation
            )
            self._expect(excused or lost or pruned, f"`{' '.join(command.args)}` failed: {command.said}")
        elif verb == "import":
            self._expect(record and self._store.response(record.id) == call.reply, f"The import {call.name} is lost")
        elif verb == "tag":
            self._expect(record and "golden" in record.tags, f"The tag on {call.name} is lost")


def _events(log):
    return [json.loads(line) for line in log if line.startswith("{")]


def _has_key(text):
    return KEY in text or callers.CALLER_KEY in text
