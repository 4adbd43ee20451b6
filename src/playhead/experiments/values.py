"""Differences between JSON values."""

from typing import Any

from msgspec import UNSET

from playhead.experiments.results import Change


def json_changes(old: Any, new: Any) -> tuple[Change, ...]:
    """Each place where two values differ. Key order does not count, 1 is 1.0, and true is not 1."""
    changes = []
    pending = [("", old, new)]
    while pending:
        path, before, after = pending.pop()
        if isinstance(before, dict) and isinstance(after, dict):
            prefix = f"{path}." if path else ""
            inner = [(prefix + key, before.get(key, UNSET), after.get(key, UNSET)) for key in before | after]
            pending += reversed(inner)
        elif isinstance(before, list) and isinstance(after, list):
            places = range(max(len(before), len(after)))
            pending += [(f"{path}[{at}]", _item(before, at), _item(after, at)) for at in reversed(places)]
        elif not _same(before, after):
            changes.append(Change(path, before, after))
    return tuple(changes)


def _item(items: list[Any], at: int) -> Any:
    return items[at] if at < len(items) else UNSET


def _same(old: Any, new: Any) -> bool:
    both_nan = old != old and new != new
    return both_nan or (old == new and isinstance(old, bool) == isinstance(new, bool))
