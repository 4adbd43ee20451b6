"""Spell the difference between two requests of one step as changes that fit its agent's other steps too."""

from collections.abc import Iterator
from difflib import SequenceMatcher

from playhead.errors import ReplayRefused
from playhead.experiments.request import Changes, Edit
from playhead.gateway import Call
from playhead.wire.editing import LocatedRequest


def find_changes(own: Call, other: Call) -> Changes | None:
    """The changes that make `other` of `own`, or None if edits, parameters and a model cannot."""
    target = other.target if other.target != own.target else None
    model = f"{target.provider}/{target.model}" if target and target.model else None
    request, wanted = LocatedRequest(own.api, own.body), LocatedRequest(other.api, other.body)
    texts = {part.where: part.text for part in wanted.texts}
    pairs = [(part.text, texts.get(part.where, part.text)) for part in request.texts if part.role]
    edits = tuple(edit for old, new in pairs if old != new for edit in _list_edits(old, new))
    try:
        for edit in edits:
            request = request.apply(request.find_replacements(*edit))
    except ReplayRefused:
        return None
    made, goal = request.value, wanted.value
    params = {name: goal.get(name) for name in made | goal if made.get(name) != goal.get(name) and name != "model"}
    return None if own.api.history_key in params else Changes(model=model, edits=edits, params=params)


def _list_edits(old: str, new: str) -> Iterator[Edit]:
    """An edit for each run of lines that differs, so that a date between two of them is part of neither."""
    before, after = old.split("\n"), new.split("\n")
    for how, start, end, new_start, new_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        removed, added = "\n".join(before[start:end]), "\n".join(after[new_start:new_end])
        if how == "equal":
            continue
        if not removed.strip() or old.count(removed) > 1:
            neighbours = [at for at in (start - 1, end) if 0 <= at < len(before) and before[at].strip()]
            unique = [at for at in neighbours if old.count(before[at]) == 1]
            at = min(unique, key=lambda at: sum(map(str.isdigit, before[at])), default=None)
            lead, tail = ([] if at is None or (at < start) != is_lead else [before[at]] for is_lead in (True, False))
            lines = [*lead, *before[start:end], *tail], [*lead, *after[new_start:new_end], *tail]
            yield (old, new) if at is None else ("\n".join(lines[0]), "\n".join(lines[1]))
        elif how == "delete":
            yield f"\n{removed}" if start else f"{removed}\n", ""
        else:
            yield removed, added
