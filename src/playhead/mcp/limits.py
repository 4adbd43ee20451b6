"""What an agent may name: which checks, which files to read, and which folder to write in."""

import os
from collections.abc import Sequence
from pathlib import Path

from playhead.errors import PlayheadError, option
from playhead.evaluators import parse_check
from playhead.files import report_os_errors
from playhead.prompts.template import Template, parse_template, read_template
from playhead.settings import Settings


def allow_checks(check: Sequence[str] | str, settings: Settings) -> list[str]:
    """Refuse any check that would run code, or read a file, that the settings do not name."""
    texts = [check] if isinstance(check, str) else check
    return [parse_check(text, settings, may_read_files=False).name for text in texts]


def allow_prompt(text: str | None, file: str | None, settings: Settings) -> Template | None:
    """Only prompts are read, since a replay sends the file to a provider, and its record shows it to the agent."""
    if file is None:
        return None if text is None else parse_template("prompt", text, is_typed=True)
    if text is not None:
        raise PlayheadError(f"Give `prompt` or {option('prompt_file')}, but not both.")
    folder = settings.resolve(settings.prompts.path)
    if not (path := _find_inside(folder, file, settings)) or path.suffix.lower() != ".md":
        raise PlayheadError(
            f"{option('prompt_file')} must be a .md file in {folder}. Give any other prompt's text as `prompt`.",
            code="path_not_allowed",
        )
    return read_template(path)


def allow_fixtures_folder(to: str | None, settings: Settings) -> Path:
    """The folder `to`, if all that is written there stays in the fixtures folder."""
    fixtures = settings.resolve(settings.fixtures.path)
    if not (folder := _find_inside(fixtures, to or fixtures, settings)):
        raise PlayheadError(
            f"Fixtures are written only in {fixtures}. Name a folder inside it, or leave out {option('to')}.",
            code="path_not_allowed",
        )
    with report_os_errors("read", folder):
        # Writing a file follows a link of that name.
        for file in folder.glob("*.[jJ][sS][oO][nN]"):
            if file.is_symlink() and not _find_inside(fixtures, file, settings):
                raise PlayheadError(
                    f"{file} is a link that leads out of {fixtures}. Remove it, or give another {option('to')}.",
                    code="path_not_allowed",
                )
    return folder


def _find_inside(folder: Path, path: str | Path, settings: Settings) -> Path | None:
    """The path with its links followed, or None if that is not in the folder."""
    if "\0" in str(path):
        return None
    real = Path(os.path.realpath(settings.root / path))
    # A circle of links ends the first pass early, and may leave a link in the rest of the path.
    return real if real == Path(os.path.realpath(real)) and real.is_relative_to(os.path.realpath(folder)) else None
