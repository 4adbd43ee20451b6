"""The log options of the commands that run until stopped."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from playhead.cli.group import REFUSED
from playhead.cli.output import tell
from playhead.errors import PlayheadError
from playhead.telemetry.logs import FORMAT_VARIABLE, LEVEL_VARIABLE, logs_json, start_logging

log = logging.getLogger("playhead")

LogFormat = Annotated[
    Literal["plain", "json"] | None,
    typer.Option(envvar=FORMAT_VARIABLE, case_sensitive=False, help="How to write the log, on standard error."),
]
LogLevel = Annotated[
    Literal["info", "warning", "error"] | None,
    typer.Option(envvar=LEVEL_VARIABLE, case_sensitive=False, help="The least to log; info adds a line a call."),
]


@contextlib.contextmanager
def server_log(config: Path | None, format: str | None, level: str | None) -> Iterator[None]:
    """Log as a server does, in this process and those it starts. The options come before the settings."""
    from playhead.settings import load_settings
    from playhead.settings.environment import variables_set

    usual, usual_level = log.handlers, log.level
    # The command reads the settings again, and their warnings are logged then, in the right format.
    log.handlers = [logging.NullHandler()]
    try:
        chosen = load_settings(config).telemetry
        with variables_set({FORMAT_VARIABLE: format or chosen.log_format, LEVEL_VARIABLE: level or chosen.log_level}):
            handler = start_logging()
            try:
                yield
            except PlayheadError as error:
                if not logs_json():
                    raise
                log.error("%s", error)
                raise typer.Exit(REFUSED) from None
            finally:
                logging.getLogger().removeHandler(handler)
    finally:
        log.handlers = usual
        log.setLevel(usual_level)


def announce(headline: str, *advice: str) -> None:
    """Say that a server has started, whatever the level. A JSON log leaves out the advice, which is for people."""
    if logs_json():
        log.handle(log.makeRecord(log.name, logging.INFO, __file__, 0, headline, (), None))
    else:
        tell("\n".join((headline, *advice)))
