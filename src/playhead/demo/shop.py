"""A shop with a support bot: its settings, the versions of its prompt, and its returns agent."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from playhead.demo import returns_agent
from playhead.demo.customers import CURRENT_POLICY, STALE_POLICY
from playhead.demo.models import LARGE, SMALL, Provider, simulated_provider
from playhead.server.recording import recording
from playhead.settings import FILE_NAME
from playhead.settings.environment import variables_set

PROMPT = "support"
ROUTE = "helpdesk"
PROVIDER = "simulated"
STANDBY = "standby"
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
[providers.{provider}]
api = "openai"
base_url = "{base_url}"

[providers.{standby}]
api = "openai"
base_url = "{base_url}"

[routes.{route}]
targets = ["{provider}/{large}", "{standby}/{small}"]

[[prices]]
model = "{large}"
input = 3
output = 15

[[prices]]
model = "{small}"
input = 0.8
output = 4

[[evaluators]]
name = "gives_a_figure"
type = "regex"
pattern = '\\d+ (working )?(days|years)'
where = "prompt:{prompt}"

[[evaluators]]
type = "no_repeated_tool_call"
where = "scenario:orders"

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


class Shop:
    """A Playhead project whose application calls the simulated provider."""

    def __init__(self, folder: Path, provider: Provider) -> None:
        self.provider = provider
        self.config = folder / FILE_NAME
        self.prompt_file = folder / "prompts" / f"{PROMPT}.md"
        names = {"provider": PROVIDER, "standby": STANDBY, "route": ROUTE, "prompt": PROMPT}
        settings = _SETTINGS.format(base_url=provider.base_url, large=LARGE, small=SMALL, **names)
        self.config.write_text(settings, encoding="utf-8")
        self.prompt_file.parent.mkdir()
        shutil.copyfile(returns_agent.__file__, folder / "returns_agent.py")
        self.publish_policies(CURRENT_POLICY, STALE_POLICY)

    def publish_policies(self, *documents: str) -> None:
        """Replace the documents that the returns agent searches."""
        self.config.with_name(returns_agent.POLICIES.name).write_text("\n".join(documents) + "\n", encoding="utf-8")

    def run_returns_agent(self) -> str:
        """Ask the agent one question through a real gateway, and give its answer."""
        with (
            chdir(self.config.parent),
            recording(config=self.config, environment=False) as gateway,
            variables_set({"OPENAI_BASE_URL": f"{gateway.url}/v1"}),
        ):
            return returns_agent.answer(returns_agent.QUESTION)

    def release(self, version: str) -> None:
        """Put one of `SYSTEM_PROMPTS` in the prompt's file."""
        text = _PROMPT_FILE.format(version=version, model=ROUTE, system=SYSTEM_PROMPTS[version])
        self.prompt_file.write_text(text, encoding="utf-8")


@contextmanager
def scratch_shop() -> Iterator[Shop]:
    """A shop in a temporary folder. No proxy is used meanwhile."""
    with (
        tempfile.TemporaryDirectory(prefix="playhead-demo-") as folder,
        simulated_provider() as provider,
        variables_set({"no_proxy": "*"}),
    ):
        yield Shop(Path(folder), provider)
