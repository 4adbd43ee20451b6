"""Applications that call the gateway, and write down exactly what came back."""

import contextlib
import http.client
import itertools
import time

from campaign import provider
from campaign.traffic import conversations

CALLER_KEY = "sk-caller-0f3a9c71d2e84b56"
HABITS = (*provider.HABITS, "caller stalls", "caller trickles", "caller vanishes")
FATAL = (*provider.FATAL, "caller vanishes")


def keep_calling(name, random, server, ledger, stop):
    habits = itertools.cycle(random.sample(HABITS, len(HABITS)))
    for call in conversations(name, random):
        while not server.up.wait(0.05) and not stop.is_set():
            pass
        if stop.wait(random.uniform(0, 0.05)):
            return
        call.habit = next(habits) if random.random() < 0.12 else None
        call.disposable = random.random() < 0.1
        make(call, random, server, ledger)


def make(call, random, server, ledger):
    ledger.calls[call.name] = call
    call.began = time.monotonic()
    try:
        with contextlib.closing(server.client.connect()) as connection:
            connection.timeout = 120
            _converse(connection, call, random)
    except (OSError, http.client.HTTPException) as error:
        call.error = repr(error)
    call.end()
    if call.whole:
        ledger.answered.append(call)
    if call.habit:
        ledger.met[call.habit] += 1


def _converse(connection, call, random):
    headers = {
        "content-type": "application/json",
        "content-length": str(len(call.request)),
        "x-playhead-scenario": "disposable" if call.disposable else "kept",
        provider.CALL_HEADER: call.name,
    }
    if call.is_labelled:
        headers["x-playhead-user"] = call.conversation
    if random.random() < 0.5:
        headers["authorization"] = f"Bearer {CALLER_KEY}"
    # Where a vanishing caller goes: while it sends, before any reply, or in the middle of one.
    leaves = random.choice(("sending", "waiting", "reading")) if call.habit == "caller vanishes" else None
    path = call.path
    if call.habit == "provider falls silent":
        path = (
            f"/p/impatient-{'gemini' if '/models/' in path else 'anthropic' if '/messages' in path else 'openai'}{path}"
        )
    connection.request("POST", path, _upload(call, leaves), headers)
    if leaves in ("sending", "waiting"):
        return
    with connection.getresponse() as reply:
        call.status, call.id = reply.status, reply.headers["x-playhead-id"]
        _dawdle(call)
        # SDKs hang up at a stream's terminal event. Gemini's streams have none, and end with the connection.
        expected = call.reply if call.stream and "/models/" not in call.path else None
        while call.received != expected and (data := reply.read1(97 if call.habit == "caller trickles" else 65536)):
            call.received += data
            if leaves:
                call.error = "left"
                return
            if call.habit == "caller trickles":
                time.sleep(0.005)


def _upload(call, leaves):
    size = len(call.request) // (30 if call.habit == "caller trickles" else 2) + 1
    for at in range(0, len(call.request), size):
        yield call.request[at : at + size]
        if leaves == "sending":
            return
        _dawdle(call)


def _dawdle(call):
    time.sleep({"caller stalls": 0.4, "caller trickles": 0.01}.get(call.habit, 0))
