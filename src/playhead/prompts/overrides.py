"""Prompts replaced in memory, for one task or thread."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from textwrap import dedent
from types import MappingProxyType

from playhead.prompts.template import Template, parse_template

_overrides: ContextVar[Mapping[str, Template]] = ContextVar("overrides", default=MappingProxyType({}))


@contextmanager
def override_prompts(prompts: Mapping[str, str]) -> Iterator[None]:
    """Use these texts in place of the prompts that they name, in `render` and in replays, until the block ends.

    It holds in this task or thread alone, and blocks nest. A text without front matter keeps its file's model and
    parameters. No prompt file is touched.
    """
    parsed = {name: parse_template(name, dedent(text), is_typed=True) for name, text in prompts.items()}
    token = _overrides.set({**_overrides.get(), **parsed})
    try:
        yield
    finally:
        _overrides.reset(token)


def override_of(name: str) -> Template | None:
    """The text that stands in for a prompt here and now."""
    return _overrides.get().get(name)
