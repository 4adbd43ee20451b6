"""The playback options that `serve` and `run` share."""

from typing import TYPE_CHECKING, Annotated

import typer

from playhead.errors import PlayheadError

if TYPE_CHECKING:
    from playhead.fixtures.playback import PlaybackOptions

PlayFrom = Annotated[
    str | None,
    typer.Option("--playback", metavar="DIR", help="Answer from the fixtures in this folder or file, offline."),
]
IgnoreFields = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-field", metavar="FIELD", help="A name, or a path such as messages.*.id, that a match ignores."
    ),
]
IgnorePatterns = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-pattern",
        metavar="PATTERN",
        help="Text that a match ignores: date, time, datetime, uuid or a regular expression.",
    ),
]
Timing = Annotated[bool, typer.Option("--timing", help="Play each reply as slowly as it was recorded.")]


def playback_of(
    path: str | None, fields: list[str] | None, patterns: list[str] | None, *, timing: bool
) -> "PlaybackOptions | None":
    """What the options ask to play, if anything."""
    if path is None and not (fields or patterns or timing):
        return None
    if not path:
        raise PlayheadError("There is nothing to play back. Name a folder of fixtures, as in --playback tests/fixtures")
    from playhead.fixtures.playback import PlaybackOptions

    return PlaybackOptions(path, tuple(fields or ()), tuple(patterns or ()), timing)
