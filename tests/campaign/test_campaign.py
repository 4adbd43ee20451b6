"""One round of the campaign, which meets every kind of fault."""

import contextlib
import sqlite3
import sys

import pytest


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
def test_every_answered_call_survives_every_fault_and_a_removed_one_would_be_missed(project):
    from campaign.run import KINDS, Campaign
    from campaign.verdict import Verdict

    campaign = Campaign(project.path, seed=1)
    campaign.run(seconds=0)
    server, ledger = campaign.server, campaign.ledger
    verdict = Verdict(server, ledger)
    assert verdict.problems == []
    assert [kind for kind in KINDS if not ledger.met[kind]] == []
    assert verdict.fates["stored once, exactly"] > 100
    assert verdict.counts["votes stored once, on their call"] > 10
    assert verdict.counts["steps linked to the one before"] > 10
    assert verdict.counts["forks stored whole"] > 0

    # The last calls met no fault. `verify` accepts a forgotten record, so only the ledger can miss that one.
    *_, forgotten, deleted = (call for call in ledger.answered if not call.disposable)
    project.cli("forget", f"id:{forgotten.id}", "--yes")
    with contextlib.closing(sqlite3.connect(server.store / "index.sqlite")) as database, database:
        database.execute("DELETE FROM records WHERE seq = (SELECT seq FROM exchanges WHERE id = ?)", [deleted.id])
        database.execute("UPDATE steps SET root = NULL, data = x''")
    for vote in ledger.votes:
        vote.comment += " and more"
    for seen in ledger.fork_calls.values():
        seen.append((b"", b""))
    problems = "\n".join(Verdict(server, ledger).problems)
    assert "verify failed" in problems
    assert problems.count("is lost with no report") == 2
    assert forgotten.id in problems
    assert deleted.id in problems
    assert [kind for kind in ("has the votes", "does not continue", "0] times") if kind not in problems] == []
