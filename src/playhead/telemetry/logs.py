"""A server's log: one line an event, plain or JSON, the same in each of its processes."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from playhead.text import one_line

FORMAT_VARIABLE = "PLAYHEAD_LOG_FORMAT"
LEVEL_VARIABLE = "PLAYHEAD_LOG_LEVEL"

_LEVELS = {"info": logging.INFO, "error": logging.ERROR}


def logs_json() -> bool:
    return os.environ.get(FORMAT_VARIABLE) == "json"


def start_logging() -> logging.Handler:
    """Log to standard error as the environment says, which is how a server tells its children."""
    handler, root = logging.StreamHandler(), logging.getLogger()
    handler.setFormatter(_Json() if logs_json() else _Plain())
    root.addHandler(handler)
    # Libraries stay at warnings: below that, they log addresses and headers.
    logging.getLogger("playhead").setLevel(_LEVELS.get(os.environ.get(LEVEL_VARIABLE, ""), logging.WARNING))
    logging.captureWarnings(True)
    return handler


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        return one_line(f"{record.levelname.capitalize()}: {record.getMessage()}{fields}")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "logger": record.name,
            "pid": record.process,
        }
        return json.dumps(event | _fields(record))


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields: dict[str, Any] = getattr(record, "fields", {})
    if record.exc_info and (error := record.exc_info[1]):
        # An exception's own message can quote a request, so only its type and place are told.
        frames = traceback.extract_tb(error.__traceback__)
        stack = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
        return fields | {"exception": type(error).__name__, "stack": stack}
    return fields
