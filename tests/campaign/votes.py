"""People who vote on recent calls, some of which have not ended, and who change their minds."""

import http.client
import itertools

from campaign.ledger import Vote

PEOPLE = ("ada", "bo", None)


def keep_voting(by, name, random, server, ledger, stop):
    for number in itertools.count():
        if stop.wait(random.uniform(0, 0.3)):
            return
        if not (server.up.is_set() and ledger.answered):
            continue
        call = random.choice(list(ledger.calls.values())[-8:])
        for again in range(random.choice((1, 1, 2, 3))):
            value = random.choice(("up", "down", "down", "clear"))
            _cast(Vote(call, value, f"{name}-{number}-{again}", by), random, server, ledger)


def _cast(vote, random, server, ledger):
    ledger.votes.append(vote)
    id = vote.id = random.choice((vote.call.id, None)) or vote.call.response_id
    try:
        given = {"id": id, "value": vote.value, "comment": vote.comment, "by": vote.by}
        reply = server.client.call(given, "/api/feedback")
        vote.status, vote.said = reply.status, reply.body.decode()
    except (OSError, http.client.HTTPException) as error:
        vote.said = repr(error)
    vote.end()
    ledger.met["vote"] += vote.status == 200
    ledger.met["early vote"] += vote.status == 202
