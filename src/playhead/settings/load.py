"""Find and read the settings file."""

import json
import logging
import os
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from playhead.errors import SettingsError, did_you_mean
from playhead.files import decode_text
from playhead.settings.hosts import with_implied_providers
from playhead.settings.providers import check_provider, with_built_ins
from playhead.settings.schema import Settings, SettingsFile, StoreSettings, expand_home
from playhead.settings.validation import convert, read_duration

log = logging.getLogger("playhead")

FILE_NAME = "playhead.toml"
_LONGEST_FILE_NAME = 255
_PASTED = re.compile(
    r"""
    \#.*+ | \"{3}(?:\\[\s\S]|[^\\])*?\"{3,5} | '{3}[\s\S]*?'{3,5} | "(?:\\.|[^"\\\n])*+" | '[^'\n]*+'
    | [“”„](?P<double>[^“”"\\\n]*+)[“”"] | ‘(?P<single>[^‘’"\\\n]*+)’
    | (?P<space>[^\S\t\r\n ]|[\u200b\u2060\ufeff])
    """,
    re.VERBOSE,
)
"""Comments and strings, which stay as they are, then the quotes and spaces that come with text from a web page."""
_BACKSLASHES = "In double quotes a backslash starts an escape, so put a path or a pattern in single quotes."
_PATH_KEYS = ("path", "tokens_file", "function", "schema")


def find_settings(config: str | os.PathLike[str] | None = None) -> Path | None:
    """The file named by `config`, else by PLAYHEAD_CONFIG, else the nearest in or above the working folder."""
    if named := config or os.environ.get("PLAYHEAD_CONFIG"):
        path = expand_home(named).absolute()
        return path / FILE_NAME if os.path.isdir(path) else path  # noqa: PTH112 (never raises)
    return _nearest(FILE_NAME)


def load_settings(config: str | os.PathLike[str] | None = None) -> Settings:
    """The settings in force. With no file, the defaults apply, around the nearest store that exists."""
    file = find_settings(config)
    if file is None:
        if (misnamed := Path.cwd() / f"{FILE_NAME}.txt").exists():
            raise SettingsError(f"{misnamed} is not read, because its name ends in .txt. Rename it to {FILE_NAME}.")
        store = _nearest(StoreSettings().path)
        return _build({}, store.parent if store else Path.cwd(), None)
    try:
        text = decode_text(file.read_bytes(), file, SettingsError)
    except OSError as error:
        raise SettingsError(f"Cannot read {file}: {error.strerror}. `playhead init` writes a settings file.") from None
    text = _PASTED.sub(_as_toml, re.sub(r"\r\n?", "\n", text))
    try:
        table = tomllib.loads(text)
        _check_escapes(table, "")
        return _build(table, file.parent, file)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise SettingsError(f"{file} is not valid TOML: {error}. {_advise(line)}") from None
    except RecursionError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise SettingsError(f"{file}: {error}") from None


def _as_toml(found: re.Match[str]) -> str:
    if found.lastgroup is None:
        return found[0]
    return " " if found.lastgroup == "space" else f'"{found[found.lastgroup]}"'


def _advise(line: str) -> str:
    """Say how to fix a line that is not valid TOML. The line itself is not quoted, since it may hold a password."""
    if quote := re.search("[“”„‘’«»]", line):
        return f"That line has the typographic quote {quote[0]}. Use straight quotes."
    if line.lstrip().startswith("```"):
        return "Remove the ``` lines around the settings."
    if "\\" in line:
        return _BACKSLASHES
    if re.match(r"\s*[\w.-]+\s*(?::|=\s*(?:[^\s\"'\[{]|$))", line):
        return 'Write key = "text", key = 1.5 or key = true, with text and durations in quotes.'
    return "Fix that and try again."


def _check_escapes(value: Any, where: str) -> None:
    """Refuse the control characters that TOML makes of a Windows path, or of a pattern's word boundary."""
    if isinstance(value, dict):
        for key, item in value.items():
            _check_escapes(item, f"{where}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for number, item in enumerate(value):
            _check_escapes(item, f"{where}[{number}]")
    elif isinstance(value, str):
        is_path = where.rpartition(".")[2] in _PATH_KEYS and not value.lstrip().startswith("{")
        if control := re.search("[\b\f\t\r\n]" if is_path else "[\b\f]", value):
            raise SettingsError(f"{where} holds the control character {json.dumps(control[0])}. {_BACKSLASHES}")


def _build(table: dict[str, Any], root: Path, file: Path | None) -> Settings:
    if isinstance(providers := table.get("providers", {}), dict):
        table = table | {"providers": with_implied_providers(with_built_ins(providers))}
    fields = msgspec.structs.asdict(convert(table, SettingsFile))
    fields["providers"] = {name: check_provider(name, provider) for name, provider in fields["providers"].items()}
    settings = Settings(**fields, root=root, file=file)
    _check_entries(settings)
    return settings


def _check_entries(settings: Settings) -> None:
    settings.store.check()
    for table in ("store", "prompts", "fixtures"):
        if any(len(os.fsencode(name)) > _LONGEST_FILE_NAME for name in Path(getattr(settings, table).path).parts):
            raise SettingsError(f"{table}.path has a name of over {_LONGEST_FILE_NAME} bytes. Shorten it.")
    if not read_duration(settings.server.prune_every, "server.prune_every"):
        raise SettingsError('server.prune_every must be longer than zero. Write a duration such as "1h".')
    settings.telemetry.check()
    for name, route in settings.routes.items():
        route.check(name, settings.providers)
    for table in ("prices", "evaluators", "capture", "retention", "alerts"):
        for number, entry in enumerate(getattr(settings, table) or ()):
            entry.check(f"{table}[{number}]")
    for number, price in enumerate(settings.prices):
        if price.provider is not None and price.provider not in settings.providers:
            advice = did_you_mean(price.provider, settings.providers)
            log.warning("prices[%d] never applies: no provider is named %r. %s", number, price.provider, advice)
    for name, count in Counter(alert.name for alert in settings.alerts).items():
        if count > 1:
            raise SettingsError(f"{count} alerts are named {name!r}. Give each a name of its own.")
    for number, budget in enumerate(settings.budgets):
        budget.check(f"budgets[{number}]", settings.routes)


def _nearest(name: str) -> Path | None:
    here = Path.cwd()
    return next((folder / name for folder in (here, *here.parents) if (folder / name).exists()), None)
