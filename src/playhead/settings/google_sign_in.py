"""A placeholder sign-in for playback. Google's libraries ask for a token before any call, even to a gateway."""

import atexit
import functools
import json
import os
import sys
import tempfile
from pathlib import Path

from playhead.settings.schema import expand_home

TOKEN_PATH = "/google/token"
TOKEN_REPLY = {"access_token": "playhead", "token_type": "Bearer", "expires_in": 3600}

_CREDENTIALS = "GOOGLE_APPLICATION_CREDENTIALS"


def make_placeholder_sign_in(gateway_url: str) -> dict[str, str]:
    """The variables with which Vertex AI's SDKs get a token from a gateway. A signed-in user needs none."""
    usual = Path(os.environ.get("APPDATA", ""), "gcloud") if sys.platform == "win32" else "~/.config/gcloud"
    folder = expand_home(os.environ.get("CLOUDSDK_CONFIG") or usual)
    if os.environ.get(_CREDENTIALS) or (folder / "application_default_credentials.json").is_file():
        return {}
    place = {"ANTHROPIC_VERTEX_PROJECT_ID": "playhead", "CLOUD_ML_REGION": "global"}
    return {name: os.environ.get(name) or value for name, value in place.items()} | {
        _CREDENTIALS: _write_credentials(gateway_url)
    }


@functools.cache
def _write_credentials(gateway_url: str) -> str:
    # This is the one kind that takes any address for its tokens and needs no private key.
    fields = {"type": "external_account_authorized_user", "token_url": gateway_url + TOKEN_PATH}
    fields |= dict.fromkeys(["refresh_token", "client_id", "client_secret"], "playhead")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="playhead-", suffix=".json", delete=False) as file:
        json.dump(fields, file)
    atexit.register(Path(file.name).unlink, missing_ok=True)
    return file.name
