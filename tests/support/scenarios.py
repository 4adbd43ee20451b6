"""Recorded traffic of labelled scenarios, and a provider whose answers depend on the request."""

import re

from playhead.exchange import Labels

from support.appraised import spool
from support.replies import chat_reply, question
from support.spooling import exchange

GOOD, BAD = "By our policy, yes.", "Yes."
CITES = '[[evaluators]]\nname = "cites"\ntype = "contains"\nterms = ["policy"]\n'


def traffic(project, scenario, count, *, system="Be polite.", response=GOOD, **more):
    """Spool calls to the model `big` that ask about orders 0, 1 and so on. `system` may hold `{n}`."""
    fields = {"base_url": f"{project.upstream}/v1", "labels": Labels(scenario=scenario)}
    requests = [question(f"{scenario} {n}?", system=system.format(n=n), model="big", **more) for n in range(count)]
    return spool(*[exchange(request, response, **fields) for request in requests])


def answers(provider, answer):
    """`answer(body, n)` gives a text, a whole reply or an error status for order `n`."""

    def respond(request):
        body = request.json
        given = answer(body, int(re.search(r"(\d+)\?", body["messages"][-1]["content"])[1]))
        if isinstance(given, int):
            request.reply({"error": {"message": "No."}}, given)
        else:
            request.reply(chat_reply(given, model=body["model"]) if isinstance(given, str) else given)

    provider.answer = respond


def by_name(result):
    return {scenario["name"]: scenario for scenario in result["scenarios"]}
