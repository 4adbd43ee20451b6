"""A shop with a support bot: its settings, the versions of its prompt, and its customers' questions."""

import json
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playhead.demo.provider import MODEL, simulated_provider
from playhead.server.recording import recording, variables_set
from playhead.settings import FILE_NAME

PROMPT = "support"
HARMFUL_LINE = "Never promise a refund."
SYSTEM_PROMPTS = {
    "v1": """\
You are the support assistant for Acme Shop.
Refunds are accepted within 30 days of purchase.
Shipping is free and takes 4 working days.
Every product has a warranty of 2 years.""",
    "v2": f"""\
You are the friendly support assistant for Acme Shop.
Refunds are accepted within 30 days of purchase.
Shipping is free and takes 3 working days.
{HARMFUL_LINE}
Every product has a warranty of 2 years.
Keep your answers brief.""",
}

_SETTINGS = """\
[providers.simulated]
api = "openai"
base_url = "{base_url}"

[[prices]]
model = "{model}"
input = 3
output = 15

[[evaluators]]
name = "gives_a_figure"
type = "regex"
pattern = '\\d+ (working )?(days|years)'

[similarity]
model = "none"
"""
_PROMPT_FILE = """\
---
version: {version}
model: {model}
temperature: 0.7
---
system:
{system}
user:
{{{{ question }}}}
"""
_QUESTIONS = {
    "shipping": ("How long is shipping for my {}?", "When will you be shipping my {}?"),
    "refunds": ("Can I get a refund on my {}?", "Is it too late to refund my {}?"),
}
_PRODUCTS = ("kettle", "lamp", "boots", "tent", "radio", "chair", "scarf", "drill", "clock", "bike", "rug", "desk")


class Shop:
    """A Playhead project whose application calls the simulated provider."""

    def __init__(self, folder: Path, base_url: str) -> None:
        self.config = folder / FILE_NAME
        self.config.write_text(_SETTINGS.format(base_url=base_url, model=MODEL), encoding="utf-8")

    def release(self, version: str) -> None:
        """Put one of `SYSTEM_PROMPTS` in the prompt's file."""
        file = self.config.parent / "prompts" / f"{PROMPT}.md"
        file.parent.mkdir(exist_ok=True)
        text = _PROMPT_FILE.format(version=version, model=MODEL, system=SYSTEM_PROMPTS[version])
        file.write_text(text, encoding="utf-8")

    def serve_customers(self) -> int:
        """Ask every question about every product through a gateway, and give the number of calls."""
        with recording(config=self.config, environment=False) as gateway:
            for product in _PRODUCTS:
                for scenario, questions in _QUESTIONS.items():
                    for question in questions:
                        _ask(f"{gateway.url}/p/simulated", scenario, question.format(product))
        return gateway.recorded


@contextmanager
def scratch_shop() -> Iterator[Shop]:
    """A shop in a temporary folder. No proxy is used meanwhile."""
    with (
        tempfile.TemporaryDirectory(prefix="playhead-demo-") as folder,
        simulated_provider() as base_url,
        variables_set({"no_proxy": "*"}),
    ):
        yield Shop(Path(folder), base_url)


def _ask(base_url: str, scenario: str, question: str) -> None:
    """One streamed call, as an application would make it."""
    body = {"messages": [], "stream": True, "playhead": {"prompt": PROMPT, "variables": {"question": question}}}
    headers = {"content-type": "application/json", "x-playhead-scenario": scenario}
    request = urllib.request.Request(f"{base_url}/chat/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        reply.read()
