"""An edit to one record's system prompt, carried to others, which have their own retrieved text."""

from collections.abc import Iterator

from playhead.errors import ReplayRefused
from playhead.experiments.changes import Edit
from playhead.experiments.words import align


def carried(base: str, edited: str, other: str) -> str:
    """`other`, with the changes to whole lines that made `edited` of `base`."""
    old, new, theirs = (text.split("\n") for text in (base, edited, other))
    places = {-1: -1, len(old): len(theirs)}
    for block in align(old, theirs):
        if block.same:
            places.update(zip(block.old, block.new, strict=True))
    removed: set[int] = set()
    added: dict[int, list[str]] = {}
    for block in align(old, new):
        if block.same:
            continue
        start = block.old.start
        if not places.keys() >= set(block.old) or not places.keys() & {start - 1, start}:
            raise ReplayRefused("The system prompt lacks the lines that were edited. Edit lines that the calls share.")
        removed.update(places[line] for line in block.old)
        at = places[start] if block.old or start - 1 not in places else places[start - 1] + 1
        added.setdefault(at, []).extend(new[line] for line in block.new)
    lines = []
    for at in range(len(theirs) + 1):
        lines += added.get(at, []) + ([] if at in removed else theirs[at : at + 1])
    return "\n".join(lines)


def as_edits(base: str, edited: str) -> Iterator[Edit]:
    """The same changes as replacements. One that replaces no words takes in the nearest line that has some."""
    old, new = base.split("\n"), edited.split("\n")
    blocks = align(old, new)
    for number, block in enumerate(blocks):
        if block.same:
            continue
        before, after = old[block.old.start : block.old.stop], new[block.new.start : block.new.stop]
        if not "".join(before).strip():
            if number and (above := _up_to_words([old[line] for line in reversed(blocks[number - 1].old)])):
                before, after = above[::-1] + before, above[::-1] + after
            elif below := _up_to_words(old[block.old.stop :]):
                before, after = before + below, after + below
            else:
                continue
        yield "\n".join(before), "\n".join(after)


def _up_to_words(lines: list[str]) -> list[str]:
    return next((lines[: number + 1] for number, line in enumerate(lines) if line.strip()), [])
