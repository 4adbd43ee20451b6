"""What counts as a model call, as data that the hooks in each language apply. Patterns suit Python and JavaScript."""

import re
from urllib.parse import urlsplit

import msgspec

from playhead.settings import Settings
from playhead.settings.providers import BUILT_IN, pin_name, upstream_of
from playhead.settings.validation import is_loopback

# Hosts that serve little but models. One that serves much else, as Azure's Cognitive Services do, is known by path.
_MODEL_HOSTS = (
    "api.openai.com", "*.api.openai.com", "chatgpt.com", "api.anthropic.com", "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com",
    "cloudcode-pa.googleapis.com", "bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com",
    "bedrock-agent-runtime.*.amazonaws.com", "bedrock-mantle.*.api.aws", "*.openai.azure.com",
    "*.services.ai.azure.com", "*.models.ai.azure.com", "*.inference.ai.azure.com", "models.github.ai",
    "api.mistral.ai", "codestral.mistral.ai", "api.deepseek.com", "dashscope*.aliyuncs.com", "api.groq.com",
    "api.x.ai", "*.api.x.ai", "openrouter.ai", "ai-gateway.vercel.sh", "gateway.ai.cloudflare.com", "api.cerebras.ai",
    "api.cohere.ai", "api.cohere.com", "api.deepinfra.com", "api.fireworks.ai", "api.moonshot.ai", "api.perplexity.ai",
    "api.together.ai", "api.together.xyz", "api.voyageai.com", "api.z.ai", "router.huggingface.co",
)  # fmt: skip
_MODEL_PATHS = (
    r"(/chat/completions|:(generate|streamGenerate|embed|batchEmbed)Contents?|:(raw|streamRaw)Predict"
    r"|/model/.+/(converse(-stream)?|invoke(-with-response-stream)?)|/openai/deployments/.+|/ai/language-model)/?$"
)
_COMMON_PATHS = (
    r"/(messages|responses|completions|embeddings|interactions|generations?|v\d/chat|api/(chat|generate|embed))/?$"
)
_BODY_FIELDS = (r'"model"\s*:', r'"(messages|input|prompt)"\s*:')


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    """The patterns `allowed` and `hosts` are matched with `host:port`."""

    gateway: str
    offline: bool
    report: str
    """The file to which hooks append what they find."""
    allowed: str
    hosts: str
    providers: list[tuple[str, str]]
    """Base URLs, longest first and with their ports, each with the gateway's path that leads there."""
    other_path: str = "/p/uncaught"
    """The gateway's path for any other call under playback."""
    paths: str = _MODEL_PATHS
    common_paths: str = _COMMON_PATHS
    """Paths that other services use too. They count at a model host, or if the body has all of `fields`."""
    fields: tuple[str, ...] = _BODY_FIELDS

    def stops(self, address: str) -> bool:
        return bool(re.search(self.hosts, address.lower())) and not re.search(self.allowed, address.lower())


def make_rules(settings: Settings, gateway: str, report: str, *, offline: bool) -> Rules:
    # A server on this machine may be the program's own mock, and the address of Bedrock or Vertex varies by region.
    remote = {
        provider.base_url: f"/p/{pin_name(name, provider.base_url)}"
        for name, provider in reversed(settings.providers.items())
        if provider.cloud in (None, "azure")
        and "{" not in provider.base_url
        and not is_loopback(urlsplit(provider.base_url).hostname or "")
    }
    # The Vercel AI SDK reads no variable for Gemini, so its default address stands for the provider, as others' do.
    if (default := BUILT_IN["gemini"].base_url) and not upstream_of("GOOGLE_GEMINI_BASE_URL"):
        remote.setdefault(default, "/to/gemini")
    bases = {f"{urlsplit(url).scheme}://{_address_of(url)}{urlsplit(url).path}": path for url, path in remote.items()}
    allowed = [_address_of(host) if "://" in host else host for host in settings.fixtures.allow_hosts]
    return Rules(
        gateway=gateway,
        offline=offline,
        report=report,
        allowed=_to_pattern([_address_of(gateway), f"localhost:{urlsplit(gateway).port}", *allowed]),
        hosts=_to_pattern([*_MODEL_HOSTS, *map(_address_of, remote)]),
        providers=sorted(bases.items(), key=lambda pair: -len(pair[0])),
    )


def _address_of(url: str) -> str:
    parts = urlsplit(url)
    has_port = re.search(r":\d+$", parts.netloc)
    return parts.netloc.lower() + ("" if has_port else ":443" if parts.scheme == "https" else ":80")


def _to_pattern(hosts: list[str]) -> str:
    """Hosts may hold `*`, and one without a port matches every port."""
    escaped = (re.escape(host.strip().lower()).replace(r"\*", ".*") for host in hosts)
    return rf"^({'|'.join(escaped)})\.?(:\w+)?$"
