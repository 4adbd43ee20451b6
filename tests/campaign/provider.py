"""A provider that gives each call its script, in the manner that the call asks for."""

import collections
import re
import time

from campaign.ledger import Call
from campaign.traffic import write_reply

from support.provider import Provider

CALL_HEADER = "x-campaign-call"
HABITS = ("provider stalls", "provider trickles", "provider lingers", "provider vanishes", "provider falls silent")
FATAL = ("provider vanishes", "provider falls silent")

_FORK = re.compile(rb"Fork (\S+) asks")


def start_provider(ledger):
    provider = Provider()
    provider.requests = collections.deque(maxlen=0)
    provider.answer = lambda request: _route(request, ledger)
    return provider


def _route(request, ledger):
    call = ledger.calls[request.headers[CALL_HEADER]]
    if not (fork := _FORK.search(request.body)):
        return _answer(request, call)
    seen = ledger.fork_calls[fork[1].decode()]
    name = f"{fork[1].decode()}-{len(seen)}"
    script = write_reply(name, call.path, ["Another answer ", f"for {name}"], stream=call.stream)
    seen.append((request.body, b"".join(script)))
    return _answer(request, Call(name, call.path, request.body, script, call.stream))


def _answer(request, call):
    if request.body != call.request:
        return request.reply({"error": {"message": "These are not the bytes that the caller sent"}}, 400)
    if call.habit == "provider falls silent":
        return request.caller_left(120)
    *start, last = _on_the_wire(call)
    if call.habit == "provider vanishes":
        request.wfile.write(b"".join(start)[: len(call.request) % len(b"".join(start))])
        return request.hang_up()
    if call.habit == "provider lingers" and call.stream:
        request.wfile.write(b"".join([*start, last]).removesuffix(_END))
        time.sleep(0.7)
        return request.wfile.write(_END)
    if call.habit == "provider trickles":
        data = b"".join(start)
        start = [data[at : at + 23] for at in range(0, len(data), 23)]
    for part in start:
        request.wfile.write(part)
        time.sleep(0.002)
    if call.habit == "provider stalls":
        time.sleep(1)
    return request.wfile.write(last)


_END = b"0\r\n\r\n"


def _on_the_wire(call):
    """The reply's head, then its parts."""
    if not call.stream:
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(call.reply)
        return [head, call.reply[:50], call.reply[50:]]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    *chunks, last = [b"%x\r\n%b\r\n" % (len(event), event) for event in call.script]
    return [head, *chunks, last + _END]
