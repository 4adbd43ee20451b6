"""What the demo does and says. It makes the traffic itself, and leaves the commands for its caller to run."""

import json
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from playhead.demo.provider import MODEL, simulated_provider
from playhead.ingest.store import open_store
from playhead.server.recording import recording, variables_set
from playhead.settings import FILE_NAME

_SETTINGS = """\
[providers.simulated]
api = "openai"
base_url = "{base_url}"

[similarity]
model = "none"
"""
_SYSTEM_PROMPT = """\
You are the support assistant for Acme Shop.
Refunds are accepted within 30 days of purchase.
Shipping is free and takes two to four working days.
Every product has a warranty of two years."""
_QUESTIONS = (
    "How long does shipping take?",
    "Is there a warranty?",
    "Can I still get a refund?",
    "Do you sell gift cards?",
)


class Step(NamedTuple):
    """Something to say, and the arguments of the `playhead` command that shows it."""

    says: str
    command: tuple[str, ...] = ()


@contextmanager
def scratch_project() -> Iterator[Path]:
    """A settings file in a temporary folder, whose provider is the simulated one. No proxy is used meanwhile."""
    with (
        tempfile.TemporaryDirectory(prefix="playhead-demo-") as folder,
        simulated_provider() as base_url,
        variables_set({"no_proxy": "*"}),
    ):
        config = Path(folder, FILE_NAME)
        config.write_text(_SETTINGS.format(base_url=base_url), encoding="utf-8")
        yield config


def story(config: Path) -> Iterator[Step]:
    """The steps in order. Each one's command must have run before the next is asked for."""
    yield Step(
        "The provider in this demo is simulated: no model, no key, no network. The gateway, the store and the commands "
        "are the real ones, in a scratch folder."
    )
    with recording(config=config, session="demo", environment=False) as gateway:
        for question in _QUESTIONS:
            _ask(f"{gateway.url}/p/simulated", _SYSTEM_PROMPT, question)
    yield Step(f"A shop's support bot has just made {len(_QUESTIONS)} calls through the gateway.", ("ls",))

    with open_store(config) as store:
        refund = next(store.find('"get a refund"')).id[:8]
    yield Step("Each record holds the whole call. This one is about a refund.", ("show", refund))
    yield Step("Would the model say that again? A replay sends the same request, live.", ("replay", refund, "-n", "3"))

    with open_store(config) as store:
        original, replays = store.get(refund), store.replays(refund)
    other = next((replay for replay in reversed(replays) if replay.response != original.response), replays[0])
    yield Step("Replays are records too, and any two compare word by word.", ("diff", refund, other.id[:8]))
    yield Step("Now record a program of your own, with no change to its code:\n\n  playhead run -- python app.py")


def _ask(base_url: str, system: str, question: str) -> None:
    """One streamed call, as an application would make it."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    body = json.dumps({"model": MODEL, "messages": messages, "temperature": 0.7, "stream": True}).encode()
    headers = {"content-type": "application/json", "x-playhead-scenario": "support"}
    with urllib.request.urlopen(urllib.request.Request(f"{base_url}/chat/completions", body, headers)) as reply:
        reply.read()
