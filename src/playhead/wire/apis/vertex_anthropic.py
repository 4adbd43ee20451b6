"""Claude on Google's Vertex AI: rawPredict and streamRawPredict, with Anthropic's body."""

import re

from playhead.wire.apis.anthropic_hosted import HostedAnthropic
from playhead.wire.apis.base import choose_version

_MODELS = "/publishers/anthropic/models"


class VertexAnthropic(HostedAnthropic):
    name = "vertex-anthropic"
    # Other publishers' models have the same verbs, and bodies of their own.
    endpoint = re.compile(rf"{_MODELS}/(?!count-tokens:)[^/]+:(?:streamR|r)awPredict$")
    model_in_path = re.compile(r"/models/([^/]+)(?::|%3[Aa])(?:streamR|r)awPredict/?$")
    safe_in_model = "@"
    verbs = ("rawPredict", "streamRawPredict")
    body_version = "vertex-2023-10-16"
    streams_in_body = True
    public_path = f"/v1{_MODELS}/{{model}}:rawPredict"
    sdk_path = r"/v\d\w{0,8}/(?:projects|publishers)/"
    key_header = "authorization"

    def path_at(self, base_url: str = "", like: str = "", key_header: str | None = None) -> str:
        found = self.model_in_path.search(like.partition("?")[0])
        return choose_version(base_url, like, "/v1") + _MODELS + (found[0][7:] if found else "/-:rawPredict")
