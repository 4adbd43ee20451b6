"""What holds for a tool call in any API, in a request or in a reply."""

import re

from playhead.wire.json_values import dump

PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
"""Anthropic limits an id's characters, and OpenAI its length."""


def arguments_text(arguments: object) -> str:
    """Arguments that were not JSON are the model's own text already."""
    return arguments if isinstance(arguments, str) else dump(arguments).decode()
