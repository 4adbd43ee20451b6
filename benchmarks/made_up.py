"""Made-up calls, in which a common value has a fixed share and a rare one a fixed number."""

import json
import random
import time
from collections.abc import Iterator

from playhead.exchange import Exchange, Labels, Origin, PromptUse, new_id
from playhead.record import Source
from playhead.settings import Settings
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot

RARE = 30
SCENARIOS = ("support", "billing", "triage", "summary")
POLICY = "You answer questions about orders. Quote the policy, which allows returns for thirty days. " * 5
JSON = (("content-type", "application/json"),)
WORDS = [f"w{number}" for number in range(5000)]


def batches(settings: Settings, count: int, seconds: float, size: int = 1000) -> Iterator[list[Exchange]]:
    """Calls of about 1.5 kB over the last `seconds`, oldest first."""
    prepare(settings)
    snapshot = Snapshots(settings.store_path).keep(make_snapshot(settings))
    chance, start = random.Random(1), time.time() - seconds
    for first in range(0, count, size):
        numbers = range(first, min(first + size, count))
        yield [_call(number, count, start + seconds * number / count, chance, snapshot) for number in numbers]


def _call(number: int, count: int, moment: float, chance: random.Random, snapshot: str) -> Exchange:
    # Each remainder marks one rare kind of call.
    rare = number % max(count // RARE, 10)
    scenario = "audit" if rare == 0 else chance.choice(SCENARIOS)
    model = "gpt-4o" if scenario == "billing" else "gpt-4o-mini" if number > count // 2 else "gpt-4.1-mini"
    model = "o3" if rare == 0 else model
    question = f"Where is order {number}? " + "It has a xylophone. " * (rare == 1) + "Hurry. " * (number % 100 == 7)
    messages = [{"role": "system", "content": f"{POLICY} Desk: {scenario}."}, {"role": "user", "content": question}]
    answer = f"Order {number} left our warehouse on Monday. {' '.join(chance.choices(WORDS, k=20))}"
    choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "length" if rare == 2 else "stop"}
    usage = {"prompt_tokens": 900_000 if rare == 3 else chance.randint(100, 3000), "completion_tokens": 40}
    reply = {"id": f"chat-{number}", "model": model, "choices": [choice], "usage": usage}
    status = 503 if rare == 4 else 429 if rare > 9 and chance.random() < 0.03 else 200
    metadata = {"metadata": {"plan": "trial" if rare == 5 else "free"}} if rare == 5 or number % 5 == 0 else {}
    labels = Labels(
        scenario=scenario,
        session=f"s{number // 10}",
        user="ada" if rare == 5 else "robot" if number % 3 == 0 else f"u{number % (count // 20 + 1)}",
        tags=("golden",) if rare == 6 else ("live",) if number % 2 else (),
    )
    return Exchange(
        id=new_id(),
        started_us=int(moment * 1e6),
        api="openai-chat",
        provider="backup" if rare == 7 else "openai",
        base_url="https://api.openai.com/v1",
        path="/chat/completions",
        request_headers=JSON,
        request=json.dumps({"model": model, "messages": messages} | metadata).encode(),
        status=status,
        response_headers=JSON,
        response=json.dumps(reply if status == 200 else {"error": {"message": "Try again"}}).encode(),
        latency_us=90_000_000 if rare == 8 else int(chance.lognormvariate(13.5, 0.5)),
        labels=labels,
        origin=Origin(kind="replay", replay_of="0") if rare > 9 and number % 50 == 1 else Origin(),
        prompt=PromptUse(name=scenario, version=f"v{1 + 3 * number // count}", template_hash=""),
        snapshot=snapshot,
        source=Source(format="vcrpy") if rare == 9 else None,
    )
