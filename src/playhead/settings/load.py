"""Find and read the settings file."""

import logging
import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from playhead.errors import SettingsError, did_you_mean
from playhead.settings.alerts import check_alerts
from playhead.settings.check import convert
from playhead.settings.providers import checked_provider, with_built_ins
from playhead.settings.queue import check_queue
from playhead.settings.retention import checked_duration
from playhead.settings.schema import Settings, SettingsFile, StoreSettings, expanded

log = logging.getLogger("playhead")

FILE_NAME = "playhead.toml"
_LONGEST_FILE_NAME = 255


def find_settings(config: str | os.PathLike[str] | None = None) -> Path | None:
    """The file named by `config`, else by PLAYHEAD_CONFIG, else the nearest in or above the working folder."""
    if named := config or os.environ.get("PLAYHEAD_CONFIG"):
        path = expanded(named).absolute()
        return path / FILE_NAME if path.is_dir() else path
    return _nearest(FILE_NAME)


def load_settings(config: str | os.PathLike[str] | None = None) -> Settings:
    """The settings in force. With no file, the defaults apply, around the nearest store that exists."""
    file = find_settings(config)
    if file is None:
        store = _nearest(StoreSettings().path)
        return _build({}, store.parent if store else Path.cwd(), None)
    try:
        return _build(tomllib.loads(file.read_text(encoding="utf-8-sig")), file.parent, file)
    except OSError as error:
        raise SettingsError(f"Cannot read {file}: {error.strerror}. `playhead init` writes a settings file.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SettingsError(f"{file} is not valid TOML: {error}. Mend that and try again.") from None
    except SettingsError as error:
        raise SettingsError(f"{file}: {error}") from None


def _build(table: dict[str, Any], root: Path, file: Path | None) -> Settings:
    if isinstance(providers := table.get("providers", {}), dict):
        table = table | {"providers": with_built_ins(providers)}
    fields = msgspec.structs.asdict(convert(table, SettingsFile))
    fields["providers"] = {name: checked_provider(name, provider) for name, provider in fields["providers"].items()}
    settings = Settings(**fields, root=root, file=file)
    _check_entries(settings)
    return settings


def _check_entries(settings: Settings) -> None:
    check_queue(settings.store)
    for table in ("store", "prompts", "fixtures"):
        if any(len(os.fsencode(name)) > _LONGEST_FILE_NAME for name in Path(getattr(settings, table).path).parts):
            raise SettingsError(f"{table}.path has a name of over {_LONGEST_FILE_NAME} bytes. Shorten it.")
    if not checked_duration(settings.server.prune_every, "server.prune_every"):
        raise SettingsError('server.prune_every must be longer than no time. Write a duration such as "1h".')
    settings.telemetry.check()
    for name, route in settings.routes.items():
        route.check(name, settings.providers)
    for table in ("prices", "evaluators", "capture", "retention"):
        for number, entry in enumerate(getattr(settings, table) or ()):
            entry.check(f"{table}[{number}]")
    for number, price in enumerate(settings.prices):
        if price.provider is not None and price.provider not in settings.providers:
            advice = did_you_mean(price.provider, settings.providers)
            log.warning("prices[%d] never applies: no provider is named %r. %s", number, price.provider, advice)
    check_alerts(settings.alerts)
    for number, budget in enumerate(settings.budgets):
        budget.check(f"budgets[{number}]", settings.routes)


def _nearest(name: str) -> Path | None:
    here = Path.cwd()
    return next((folder / name for folder in (here, *here.parents) if (folder / name).exists()), None)
