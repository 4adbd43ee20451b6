"""What a test's marks ask for."""

from pathlib import Path

import msgspec
import pytest

from playhead.errors import PlayheadError, did_you_mean


class MarkOptions(msgspec.Struct, frozen=True, kw_only=True):
    path: str | None = None
    ignore_fields: tuple[str, ...] = ()
    ignore_patterns: tuple[str, ...] = ()
    timing: bool | None = None
    allow_repeats: bool = False


def is_marked(test: pytest.Item) -> bool:
    return test.get_closest_marker("playhead") is not None


def options_of(test: pytest.Item) -> MarkOptions:
    """The nearest mark that gives an argument decides it."""
    given: dict[str, object] = {}
    for mark in test.iter_markers("playhead"):
        if len(mark.args) > 1:
            raise PlayheadError("The playhead mark takes one path. Give its other arguments by name.")
        given = dict(zip(["path"], mark.args, strict=False)) | dict(mark.kwargs) | given
    for name, value in given.items():
        if name not in MarkOptions.__struct_fields__:
            advice = did_you_mean(name, MarkOptions.__struct_fields__)
            raise PlayheadError(f"The playhead mark has no argument {name!r}. {advice}")
        if name.startswith("ignore_") and isinstance(value, str):
            given[name] = [value]
    if path := given.get("path"):
        given["path"] = _located(str(path), test)
    try:
        return msgspec.convert(given, MarkOptions)
    except msgspec.ValidationError as error:
        raise PlayheadError(f"The playhead mark has a wrong argument: {error}.") from None


def _located(path: str, test: pytest.Item) -> str:
    places: list[Path] = [test.path.parent, test.config.rootpath]
    for place in places:
        if (place / path).exists():
            return str((place / path).resolve())
    raise PlayheadError(
        f"The playhead mark names {path!r}, which is not in {' or '.join(dict.fromkeys(map(str, places)))}. "
        "Name fixtures that exist, or leave the path out and the test records its own."
    )
