"""Point Codex at a gateway. It reads no base-URL variable, but takes any setting on its command line."""

import contextlib
import json
import os
import tomllib
from pathlib import Path

from playhead.settings.schema import expand_home

_ADDRESS_SETTINGS = ("openai_base_url", "model_provider", "profile")
_ADDRESS_OPTIONS = ("--oss", "--profile", "--local-provider")


def point_codex_at(base_url: str, command: list[str]) -> list[str]:
    """Add the setting to a command that starts Codex, if its calls would go to OpenAI's API with a key."""
    if Path(command[0]).stem.lower() != "codex" or "-p" in command:
        return command
    home = expand_home(os.environ.get("CODEX_HOME") or "~/.codex")
    given = (each.removeprefix("--config=").removeprefix("-c") for each in command[1:])
    if any(each.startswith(_ADDRESS_SETTINGS + _ADDRESS_OPTIONS) for each in given):
        return command
    if _chooses_address(home / "config.toml") or not _uses_key(home / "auth.json", command):
        return command
    return [command[0], "-c", f"openai_base_url={json.dumps(base_url)}", *command[1:]]


def _chooses_address(config: Path) -> bool:
    try:
        settings = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return False
    except (OSError, ValueError):
        return True
    return any(settings.get(name, "openai") != "openai" for name in _ADDRESS_SETTINGS)


def _uses_key(sign_in: Path, command: list[str]) -> bool:
    """A ChatGPT sign-in has another host, where its token must go."""
    if os.environ.get("CODEX_API_KEY") and "exec" in command:
        return True
    with contextlib.suppress(OSError, ValueError, AttributeError):
        saved = json.loads(sign_in.read_bytes())
        return bool(saved.get("OPENAI_API_KEY")) and not saved.get("tokens")
    return False
