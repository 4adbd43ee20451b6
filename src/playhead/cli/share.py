"""`playhead share`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from playhead.cli.group import CHECK_FAILED
from playhead.cli.options import Config, Json
from playhead.cli.output import tell, write_json
from playhead.cli.store import current_store
from playhead.errors import PlayheadError
from playhead.text import counted, one_line, safe


def share(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID", help="An id, a unique prefix of one, or `last`. With --check, files or folders."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check shared fixtures for forbidden and missing keys; exit 1 on a fault.")
    ] = False,
    aliases: Annotated[
        bool, typer.Option("--aliases", help="Show the private names behind one record's aliases, or behind all.")
    ] = False,
    as_json: Json = False,
    config: Config = None,
) -> None:
    """Write an incident fixture that is safe to share: a call's shape and failure, with none of its text.

    Keep it with `playhead share ID > incident.json`. Names that are not public become aliases.
    """
    targets = targets or []
    if check and aliases:
        raise PlayheadError("--check and --aliases do not go together. Give one of them.")
    if check:
        _check(targets, as_json)
    elif len(targets) > 1 or not (targets or aliases):
        raise PlayheadError("Name one record, as in `playhead share last`. To check files, add --check.")
    elif aliases:
        _show_aliases(targets[0] if targets else None, as_json, config)
    else:
        from playhead.fixtures.sharing.share import share as shared_fixture
        from playhead.wire.provenance import caveat

        with current_store(config) as store:
            shared = shared_fixture(targets[0], store=store)
        print(json.dumps(shared.to_dict(), indent=None if as_json else 2))
        if said := caveat(shared.source):
            tell(said)


def _check(paths: list[str], as_json: bool) -> None:
    from playhead.fixtures.sharing.contract import check_shared, files_at

    if not paths:
        raise PlayheadError("--check needs files or folders, as in `playhead share --check incident.json`.")
    files = list(dict.fromkeys(file for path in paths for file in files_at(Path(path))))
    faults = [fault for file in files for fault in check_shared(file)]
    if as_json:
        write_json({"ok": not faults, "files": len(files), "faults": faults})
    else:
        for fault in faults:
            print(safe(fault))
        tell(f"Checked {counted(len(files), 'file')}: {counted(len(faults), 'fault')}.")
    if faults:
        raise typer.Exit(CHECK_FAILED)


def _show_aliases(record_id: str | None, as_json: bool, config: Path | None) -> None:
    from playhead.fixtures.sharing.aliases import all_aliases
    from playhead.fixtures.sharing.share import sharing_of

    with current_store(config) as store:
        names = all_aliases(store.settings.store_path) if record_id is None else sharing_of(record_id, store).aliases
    if as_json:
        write_json(names)
    elif names:
        width = max(map(len, names))
        for alias, name in names.items():
            print(f"{alias:{width}}  {one_line(name)}")
    else:
        tell("No name has needed an alias.")
