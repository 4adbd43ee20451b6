"""What holds around every command: the encoding, the warnings, and the exit status of a failure."""

import io
import logging
import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from playhead.cli.output import tell
from playhead.errors import PlayheadError

CHECK_FAILED = 1
"""The command ran, and what it looked at or tried is not all well."""
REFUSED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
"""What a shell reports for a program that SIGPIPE ended."""


class Commands(TyperGroup):
    """Runs one command. Typer itself turns Ctrl-C into exit status 130."""

    def invoke(self, ctx: Any) -> None:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        log, handler = logging.getLogger("playhead"), _LogToStandardError(logging.WARNING)
        log.addHandler(handler)
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except PlayheadError as error:
            tell(f"Error: {error}")
            raise typer.Exit(REFUSED) from None
        except MemoryError:
            tell("Error: There is not enough memory. Allow more: a call takes several times its own size to read.")
            raise typer.Exit(REFUSED) from None
        except BrokenPipeError:
            # Python flushes standard output once more as it exits, and would complain then.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(PIPE_CLOSED) from None
        finally:
            log.removeHandler(handler)


class _LogToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Logging must not fail the work that it reports on, such as a call through the gateway.
        try:
            tell(f"{record.levelname.capitalize()}: {self.format(record)}")
        except OSError:
            self.handleError(record)
