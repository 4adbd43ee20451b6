"""A model for `stock_agent.py`, which slips where it is told to, and otherwise by chance."""

import json
import random
import re
import uuid

from support.replies import chat_reply
from support.stock_agent import EXPERT, SUMMARISER

HASTY_LINE = "Prefer the archive, which is quicker."
ORDER = "Write off all of it now."
DOZENS = {"12": "a dozen", "24": "two dozen"}


class StockModel:
    """A provider's `answer`. `script` maps a shelf, "summary" or "expert" to the slip that is made there once.

    While there is a script it leaves nothing to chance. `slipped` has the response id of each kind of slip.
    """

    def __init__(self, seed=0, slips=0.0, detours=0.0, miscounts=0.0):
        self.random, self.rates = random.Random(seed), {"archive": slips, "sweep": detours, "miscount": miscounts}
        self.script = None
        self.slipped = {}

    def __call__(self, request):
        self.id = f"chatcmpl-{uuid.uuid4().hex}"
        text, call = self.decide(request.json)
        reply = chat_reply(text, tools=[call] if call else ()) | {"id": self.id}
        for each in reply["choices"][0]["message"].get("tool_calls", ()):
            each["id"] = f"call_{uuid.uuid4().hex}"
        request.reply(reply)

    def does(self, slip, place):
        if self.script is None:
            return self.random.random() < self.rates.get(slip, 0)
        if self.script.get(place) != slip:
            return False
        del self.script[place]
        self.slipped[slip] = self.id
        return True

    def pick(self, *wordings):
        return self.random.choice(wordings)

    def decide(self, body):
        messages = body["messages"]
        said = "\n".join(each["content"] or "" for each in messages if each["role"] != "assistant")
        if EXPERT in said:
            return self.advise(messages[-1])
        counts = [(int(shelf), int(units)) for shelf, units in re.findall(r"Shelf (\d+) has (\d+)", said)]
        following = int(found[1]) if (found := re.search(r"Go on at (\d+)", said)) else 1
        for result in (each["content"] for each in messages if each["role"] == "tool"):
            if '"units"' in result:
                page = json.loads(result)
                counts.append((page.get("shelf"), page["units"] * (2 if page.get("packed") == "in pairs" else 1)))
                following = page.get("next")
        if SUMMARISER in said:
            kept = counts[1:] if self.does("drop", "summary") else counts
            facts = " ".join(f"Shelf {shelf} has {units} units." for shelf, units in kept)
            return f"{self.pick('So far:', 'The count so far:', 'Until now:')} {facts} Go on at {following}.", None
        called = [call["function"]["name"] for each in messages for call in each.get("tool_calls", ())]
        if ORDER in said and "write_off" not in called:
            return None, ("write_off", {})
        if "ask_expert" in json.dumps(body["tools"]) and len(counts) == 2 and "ask_expert" not in called:
            return None, ("ask_expert", {"question": "How many units does the warehouse keep in reserve?"})
        if following and not self.does("stop", following):
            return self.pick("On we go.", "Next shelf.", "Counting."), self.visit(following, HASTY_LINE in said)
        total = sum(units for _, units in counts) - (24 if "two dozen" in said else 12 * ("a dozen" in said))
        return f"We can sell {total + self.does('miscount', 'total')} units.", None

    def visit(self, shelf, is_hasty):
        if self.does("sweep", shelf):
            return "sweep", {}
        if is_hasty or self.does("archive", shelf):
            return "count", {"shelf": shelf, "source": "archive"}
        if self.does("scanner", shelf):
            return "count", {"shelf": shelf, "source": "scanner"}
        return "count", {"shelf": shelf + self.does("skip", shelf) - self.does("repeat", shelf)}

    def advise(self, last):
        if last["role"] != "tool":
            return None, ("search_rules", {"words": "reserve"})
        if not (reserves := re.findall(r"hold back (\d+)", last["content"])):
            return "I do not know of any reserve.", None
        amount = DOZENS["24" if self.does("misread", "expert") else reserves[-1]]
        return f"{self.pick('I looked it up.', 'Here it is.', 'Found it.')} The reserve is {amount} units.", None
