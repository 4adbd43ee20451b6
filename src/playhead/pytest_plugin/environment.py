"""The variables that send a test's calls to the gateway."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from playhead.settings.environment import pointed_at, stand_ins
from playhead.settings.providers import BUILT_IN


def has_key() -> bool:
    return any(os.environ.get(name) for provider in BUILT_IN.values() for name in provider.key_variables)


@contextlib.contextmanager
def redirected(url: str, *, placeholders: bool) -> Iterator[None]:
    """Point the SDKs at `url`. A variable that the suite changes meanwhile keeps the suite's value afterwards."""
    values = pointed_at(url) | (stand_ins(url) if placeholders else {})
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == values[name]:
                _put(name, value)


def reset_strays(url: str, original: Mapping[str, str]) -> None:
    """A pytest fixture that restores what it found may put `url` back after the redirection has ended."""
    for provider in BUILT_IN.values():
        for name in provider.url_variables:
            if f"{os.environ.get(name)}/".startswith(f"{url}/"):
                _put(name, original.get(name))


def _put(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value
