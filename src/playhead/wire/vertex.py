"""Which API a model has on Google's Vertex AI, and where it stands below a project."""

import re
from urllib.parse import quote, urlsplit

from playhead.settings import ProviderSettings
from playhead.settings.clouds import UNKNOWN_PROJECT, VERTEX_PATH, find_vertex_place
from playhead.wire.apis.base import WireApi
from playhead.wire.apis.openai_common import AZURE_KEY_HEADER

_PLAIN_PATH = re.compile(r"(/v\d\w*)?(?:/publishers/(\w+))?(/models/.*|/interactions)")


def is_vertex(provider: ProviderSettings) -> bool:
    """Whether a provider is Vertex AI with its own APIs, and not its copy of OpenAI's."""
    return provider.cloud == "google" and provider.api != "openai"


def choose_path(api: WireApi, provider: ProviderSettings, like: str = "", *, own_path: str = "") -> str:
    """The path of an API at a provider, as `WireApi.path_at` gives it but with Vertex AI's project and location.

    `own_path` is another path at this same provider. The call stays in its project and location.
    """
    if not is_vertex(provider) and (old := VERTEX_PATH.match(like)):
        like = like[old.end() - 1 :]  # Its version does not exist elsewhere.
    path = api.path_at(
        provider.base_url, like, AZURE_KEY_HEADER if provider.cloud == "azure" else provider.api_key_header
    )
    base = urlsplit(provider.base_url).path
    if not is_vertex(provider) or not (found := _PLAIN_PATH.fullmatch(path)):
        return path
    if "/publishers/" in base:
        return found[3]
    # The Gemini API's versions do not exist here. Only the beta takes all of their fields.
    version = found[1] and ("/v1" if found[2] or found[1] == "/v1" else "/v1beta1")
    place = "/" if "/projects/" in base else _choose_place(provider, own_path, is_claude=bool(found[2]))
    if found[3] == "/interactions":
        return f"{'/v1beta1' if version else ''}{place}interactions"
    return f"{version or ''}{place}publishers/{found[2] or 'google'}{found[3]}"


def _choose_place(provider: ProviderSettings, own_path: str, *, is_claude: bool) -> str:
    if (own := VERTEX_PATH.match(own_path)) and own[1]:
        return f"/projects/{own[1]}/locations/{own[2]}/"
    project, location = find_vertex_place(is_claude=is_claude)
    project, location = provider.project or project, provider.location or location or "global"
    if provider.key and not project:  # Express mode.
        return "/"
    start = f"/projects/{quote(project, safe=':')}/" if project else UNKNOWN_PROJECT
    return f"{start}locations/{quote(location, safe='')}/"
