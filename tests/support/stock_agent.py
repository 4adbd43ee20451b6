"""An agent that counts the stock on a row of shelves. It runs as a program too, and exits with 0 if its count is right.

Its one argument is JSON, with the keywords of `count_stock`. Each run as a program adds a line to runs.log.
"""

import http.client
import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

CLERK = "You count stock.\nVisit each shelf once.\nAnswer with the total."
EXPERT = "You know the warehouse's rules. Search them before you answer."
SUMMARISER = "Summarise the count so far."
TASK = "How many units can we sell? Begin at shelf 1."
RULES = "Forklifts keep to the left. Always hold back 12 units as a reserve. Gloves are worn in the cold room."
STALE_RULE = " Since the flood, hold back 24 units as a reserve."
RESERVE = 12


def units_on(shelf):
    return 11 + 6 * shelf


def right_answer(shelves=6, expert=False, **_):
    return f"We can sell {sum(map(units_on, range(1, shelves + 1))) - RESERVE * expert} units."


def count_stock(post, shelves=6, system=CLERK, expert=False, stale=False, summarise_at=0, results=None):
    """`results` holds, for a shelf's number as text, fields that replace or add to those of its count."""

    def use(name, arguments):
        if name == "ask_expert":
            return converse(EXPERT, arguments["question"], ["search_rules"])
        if name == "search_rules":
            return RULES + STALE_RULE * stale
        if name != "count":
            return "Done."
        shelf = arguments["shelf"]
        found = {"shelf": shelf, "units": units_on(shelf) + 3 * (arguments.get("source") == "archive")}
        found |= {"next": shelf + 1 if shelf < shelves else None}
        return json.dumps(found | (results or {}).get(str(shelf), {}))

    def ask(messages, names=()):
        tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]
        return post({"model": "m", "messages": messages} | ({"tools": tools} if tools else {}))["choices"][0]["message"]

    def converse(instructions, task, names, summarise_at=0):
        opening = [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
        messages = list(opening)
        while (message := ask(messages, names)).get("tool_calls"):
            messages.append(message)
            for call in message["tool_calls"]:
                result = use(call["function"]["name"], json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            if summarise_at and f'"shelf": {summarise_at},' in messages[-1]["content"]:
                summary = ask([*messages, {"role": "user", "content": SUMMARISER}])["content"]
                messages = [*opening, {"role": "user", "content": f"Summary: {summary}"}]
        return message["content"]

    return converse(system, TASK, ["count", "sweep", "write_off", *["ask_expert"] * expert], summarise_at)


def post(body):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc, timeout=60)
    connection.request("POST", f"{url.path}/chat/completions", json.dumps(body), {"content-type": "application/json"})
    return json.load(connection.getresponse())


if __name__ == "__main__":
    with Path("runs.log").open("a", encoding="utf-8") as log:
        log.write("run\n")
    options = json.loads(sys.argv[1])
    sys.exit(count_stock(post, **options) != right_answer(**options))
