"""What AWS's SDKs read from the environment and from their own files, found without importing them."""

import configparser
import contextlib
import os
import re
import secrets
from pathlib import Path

from playhead.settings.schema import REGION, expand_home

BOTO_VARIABLE = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
ANTHROPIC_VARIABLE = "ANTHROPIC_BEDROCK_BASE_URL"
KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
BEDROCK_URL = "https://bedrock-runtime.{region}.amazonaws.com"

PROGRAM_MARK = f"/program-{secrets.token_hex(12)}"
"""In the base URLs that this process gives to its own program, and so known to no other caller."""

_CREDENTIAL_VARIABLES = (
    *(KEY_VARIABLE, "AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)
_CREDENTIAL_KEYS = ("aws_access_key_id", "role_arn", "credential_process", "sso_role_name", "login_session")
_VARIANTS = ("use_fips_endpoint", "use_dualstack_endpoint")


def default_region() -> str | None:
    """The region of a client that is given none."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or _read_profile().get("region", "")
    return region if re.fullmatch(REGION, region) else None


def configured_endpoint() -> str | None:
    """The address that AWS's SDKs call for Bedrock when its own variable is not set, if it is not the usual one."""
    profile = _read_profile()
    services = _read_section("config", f"services {profile.get('services')}")
    own = re.search(r"^\s*endpoint_url\s*=\s*(\S+)", services.get("bedrock_runtime", ""), re.MULTILINE)
    return os.environ.get("AWS_ENDPOINT_URL") or (own and own[1]) or profile.get("endpoint_url")


def refuses_endpoints() -> bool:
    """Whether AWS's SDKs would raise if given an address, as they do when told to use FIPS or dual-stack hosts."""
    profile = _read_profile()
    return any(os.environ.get(f"AWS_{name.upper()}", profile.get(name, "")).lower() == "true" for name in _VARIANTS)


def aws_stand_ins() -> dict[str, str]:
    """The variables without which AWS's SDKs would not call a gateway that plays back.

    A bearer key cannot be the placeholder, since Anthropic's SDK refuses one beside a profile or an access key.
    """
    profile = _read_profile() | _read_section("credentials", "default")
    variables = {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false"}
    if not (any(map(os.environ.get, _CREDENTIAL_VARIABLES)) or any(map(profile.get, _CREDENTIAL_KEYS))):
        variables |= {"AWS_ACCESS_KEY_ID": "playhead", "AWS_SECRET_ACCESS_KEY": "playhead"}
    if not (os.environ.get("AWS_DEFAULT_REGION") or profile.get("region")):
        variables["AWS_DEFAULT_REGION"] = default_region() or "us-east-1"
    return variables | {f"AWS_{name.upper()}": "false" for name in _VARIANTS if refuses_endpoints()}


def list_files() -> dict[str, Path]:
    variables = {"config": "AWS_CONFIG_FILE", "credentials": "AWS_SHARED_CREDENTIALS_FILE"}
    return {file: expand_home(os.environ.get(name) or f"~/.aws/{file}") for file, name in variables.items()}


def _read_profile() -> dict[str, str]:
    name = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
    return _read_section("config", name if name == "default" else f"profile {name}")


def _read_section(file: str, section: str) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error, ValueError):
        parser.read(list_files()[file], encoding="utf-8-sig")
    return dict(parser[section]) if section in parser else {}
