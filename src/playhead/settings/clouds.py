"""The addresses of Google's Vertex AI and of Azure, and the variables that their SDKs read."""

import os
import re
from typing import Literal

VERTEX_URL = "https://aiplatform.googleapis.com"
"""The global endpoint. A request whose path names a location goes to that location's host instead."""
VERTEX_PATH = re.compile(r"(?:/v\d\w{0,8})?/(?:projects/([^/?]+)/locations/([^/?]+)|publishers)/")
"""Matches the start of a path at Vertex AI, with its project and location. Express mode has neither."""
UNKNOWN_PROJECT = "/projects/-/"
"""Stands in a path until the credentials tell their project."""
FOUNDRY_URL, FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"
GOOGLE_DOMAIN = ".googleapis.com"
"""In Vertex mode, google-genai sends no path and no token to a base URL unless it ends with this."""

_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
_LOCATION_VARIABLES = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
_MULTI_REGIONS = ("us", "eu")
_LOCATION = r"[a-z]{2,20}(?:-[a-z]{1,20}){1,2}[0-9]{1,2}"
_REGIONAL_URL = re.compile(rf"https://(?:{_LOCATION}-aiplatform|aiplatform\.(?:us|eu)\.rep)\.googleapis\.com(?=/|$)")
_AZURE_URL = re.compile(r"https://[\w.-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)(?=/|$)")


def find_cloud(base_url: str) -> Literal["google", "azure"] | None:
    """The cloud that owns an address, and so may be sent its own tokens there."""
    if _is_global(to_global_url(base_url.lower())):
        return "google"
    return "azure" if _AZURE_URL.match(base_url.lower()) else None


def to_regional_url(base_url: str, path: str) -> str:
    """Where a request with this path goes. Only Vertex AI's global endpoint is ever replaced."""
    found = VERTEX_PATH.match(path) if _is_global(base_url) else None
    location = (found and found[2]) or ""
    if location in _MULTI_REGIONS:
        return base_url.replace("aiplatform", f"aiplatform.{location}.rep", 1)
    return base_url.replace("//", f"//{location}-", 1) if re.fullmatch(_LOCATION, location) else base_url


def to_global_url(base_url: str) -> str:
    """An address with Vertex AI's global host in place of a location's."""
    found = _REGIONAL_URL.match(base_url)
    return VERTEX_URL + base_url[found.end() :] if found else base_url


def find_vertex_place(*, is_claude: bool) -> tuple[str | None, str | None]:
    """The project and location that the environment names. The variables of the model's own SDK come first."""
    project, location = (
        next(filter(None, [os.environ.get(name, "").strip() for name in names[:: -1 if is_claude else 1]]), None)
        for names in (_PROJECT_VARIABLES, _LOCATION_VARIABLES)
    )
    return project, location


def find_foundry_url() -> str:
    """The base URL that Anthropic's SDK makes from the name of a Foundry resource, if one is set."""
    resource = os.environ.get(FOUNDRY_RESOURCE, "").strip()
    return resource and f"https://{resource}.services.ai.azure.com/anthropic"


def has_azure_identity() -> bool:
    """Whether the environment says who signs in to Azure."""
    return bool(os.environ.get("AZURE_CLIENT_ID") or os.environ.get("AZURE_TOKEN_CREDENTIALS"))


def _is_global(base_url: str) -> bool:
    return f"{base_url}/".startswith(f"{VERTEX_URL}/")
