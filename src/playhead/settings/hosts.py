"""The providers that the environment implies: other hosts whose key is set, and other clients' base-URL variables."""

import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from playhead.settings.providers import BUILT_IN, BuiltIn, find_url_problem, is_same_url, upstream_of

HOSTS = {
    "deepseek": BuiltIn("openai", "https://api.deepseek.com", ("DEEPSEEK_API_BASE",), ("DEEPSEEK_API_KEY",)),
    "groq": BuiltIn("openai", "https://api.groq.com/openai/v1", ("GROQ_API_BASE", "GROQ_BASE_URL"), ("GROQ_API_KEY",)),
    "mistral": BuiltIn(
        "openai", "https://api.mistral.ai/v1", ("MISTRAL_API_BASE", "MISTRAL_BASE_URL"), ("MISTRAL_API_KEY",)
    ),
    "openrouter": BuiltIn("openai", "https://openrouter.ai/api/v1", ("OPENROUTER_API_BASE",), ("OPENROUTER_API_KEY",)),
    "xai": BuiltIn("openai", "https://api.x.ai/v1", ("XAI_API_BASE",), ("XAI_API_KEY",)),
}
"""Each is a provider once its key is set."""

_CLIENTS = (
    *HOSTS.values(),
    BUILT_IN["anthropic"]._replace(url_variables=("ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")),
    BUILT_IN["gemini"]._replace(url_variables=("GEMINI_API_BASE",)),
    BUILT_IN["azure"]._replace(url_variables=("AZURE_API_BASE",), key_variables=("AZURE_API_KEY",)),
    BuiltIn("openai", None, ("AZURE_AI_API_BASE",), ("AZURE_AI_API_KEY",)),
    BuiltIn("openai", None, ("DASHSCOPE_API_BASE",), ("DASHSCOPE_API_KEY",)),
    BuiltIn("openai", None, ("HOSTED_VLLM_API_BASE",), ("HOSTED_VLLM_API_KEY",)),
)
CLIENT_VARIABLES = {variable: client for client in _CLIENTS for variable in client.url_variables}
"""Variables that LiteLLM, LangChain or a host's own SDK reads. Each one that is set is a provider, named after it."""

# LiteLLM takes a whole endpoint too, and tells so by how the address ends.
_ENDPOINT = re.compile(r"(/v1/messages|/v1beta|/chat/completions|/openai/deployments/.*)?/?$")


class ClientAddress(NamedTuple):
    """A variable's value, cut after its base URL."""

    provider: str
    base_url: str
    ending: str


def provider_of(variable: str) -> str:
    return variable.lower().replace("_", "-")


def variable_of(provider: str) -> str:
    return provider.upper().replace("-", "_")


def find_client_addresses() -> dict[str, ClientAddress]:
    """The variables that are set. One that is no usable address may be another program's, and is left alone."""
    found = {}
    for variable in CLIENT_VARIABLES:
        if (url := upstream_of(variable)) and not find_url_problem(url) and (ending := _ENDPOINT.search(url)):
            found[variable] = ClientAddress(provider_of(variable), url[: ending.start()], ending[1] or "")
    return found


def with_implied_providers(tables: dict[str, Any]) -> dict[str, Any]:
    """Add to the providers' tables. One of the same name stays as it is, and so is lent no key."""
    urls = [str(table.get("base_url")) for table in tables.values() if isinstance(table, dict)]
    implied = {
        name: host.as_table(host.base_url)
        for name, host in HOSTS.items()
        if host.base_url and _has_key(host) and not any(is_same_url(url, host.base_url) for url in urls)
    }
    for variable, address in find_client_addresses().items():
        implied[address.provider] = CLIENT_VARIABLES[variable].as_table(address.base_url)
    return tables | {name: table for name, table in implied.items() if name not in tables}


def placeholder_keys(providers: Collection[str]) -> dict[str, str]:
    """Keys without which these providers' clients do not start. A program may choose its provider by its keys."""
    clients = HOSTS | {provider_of(variable): client for variable, client in CLIENT_VARIABLES.items()}
    names = [client.key_variables[0] for name, client in clients.items() if name in providers and not _has_key(client)]
    names += ["GOOGLE_GENERATIVE_AI_API_KEY"] if "gemini" in providers else []
    return {name: "playhead" for name in names if not os.environ.get(name)}


def _has_key(host: BuiltIn) -> bool:
    return any(os.environ.get(name, "").strip() for name in host.key_variables)
