"""What changed inside a tool's definition, and the definition with any of those changes made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from playhead.experiments.explain.recipes.prompt_diff import Alignment, Edit, split_sentences
from playhead.wire.json_values import Object, dump

_Path = tuple[str, ...]
_ABSENT: Any = ...


class ToolEdit(NamedTuple):
    """One change to a tool. It covers the values at `paths` or, with `rows`, some sentences of one description."""

    what: str
    own: tuple[str, ...]
    other: tuple[str, ...]
    """What each side says there, as lines for a person."""
    paths: tuple[_Path, ...]
    rows: Edit = ()


class ToolDiff:
    """Two definitions of one tool. Changes that would be refused apart, such as a type and its enum, are one edit."""

    def __init__(self, own: Object, other: Object) -> None:
        self._own, self._other = own, other
        self._descriptions: dict[_Path, Alignment] = {}
        self.edits: list[ToolEdit] = []
        values = []
        for path in _find_differences(own, other, ()):
            ours, theirs = _get(own, path), _get(other, path)
            if path[-1] == "description" and isinstance(ours, str) and isinstance(theirs, str):
                self.edits += self._compare_description(path, ours, theirs)
            else:
                values.append(path)
        bound: dict[_Path, list[_Path]] = defaultdict(list)
        for path in values:
            bound[_find_leader(path, values)].append(path)
        self.edits += [
            ToolEdit(_describe(leader), _quote(own, paths), _quote(other, paths), tuple(paths))
            for leader, paths in bound.items()
        ]

    def mix(self, edits: Iterable[ToolEdit]) -> Object:
        """The own definition, with these edits taken from the other."""
        taken = list(edits)
        if len(taken) == len(self.edits):
            return self._other
        tool, rows = deepcopy(self._own), defaultdict[_Path, set[int]](set)
        for edit in taken:
            for path in edit.paths:
                rows[path].update(edit.rows)
                value = self._descriptions[path].texts(rows[path])[0] if edit.rows else _get(self._other, path)
                _put(tool, path, value)
        return tool

    def _compare_description(self, path: _Path, own: str, other: str) -> list[ToolEdit]:
        alignment = self._descriptions[path] = Alignment([*split_sentences(own)], [*split_sentences(other)])
        edits = []
        for rows in alignment.edits():
            ours, theirs = (tuple(each.text for row in rows if (each := alignment.rows[row][side])) for side in (0, 1))
            edits.append(ToolEdit(_describe(path), ours, theirs, (path,), rows))
        return edits or [ToolEdit(f"the spacing of {_describe(path)}", (), (), (path,))]


def _is_requirement(path: _Path) -> bool:
    """Whether the path stands for one name in a schema's `required` list."""
    return path[-2:-1] == ("required",) and path[-3:-2] != ("properties",)


def _find_differences(own: Any, other: Any, path: _Path) -> Iterator[_Path]:
    lists: list[Any] = [[] if each is _ABSENT else each for each in (own, other)]
    if isinstance(own, dict) and isinstance(other, dict):
        for key in own | other:
            yield from _find_differences(own.get(key, _ABSENT), other.get(key, _ABSENT), (*path, key))
    elif _is_requirement((*path, "")) and all(isinstance(each, list) for each in lists):
        names = [name for each in lists for name in each if isinstance(name, str)]
        yield from ((*path, name) for name in names if (name in lists[0]) != (name in lists[1]))
    elif own != other:
        yield path


def _find_leader(path: _Path, changed: list[_Path]) -> _Path:
    """The change that this one cannot be made without, or itself."""
    if strict := next((each for each in changed if each[-1] == "strict" and "properties" not in each), None):
        return strict
    leaders = [(*path[:depth], "type") for depth in range(len(path)) if path[depth - 1 : depth] != ("properties",)]
    if _is_requirement(path):
        leaders += [(*path[:-2], "properties"), (*path[:-2], "properties", path[-1])]
    return next((leader for leader in leaders if leader in changed), path)


def _get(tool: Any, path: _Path) -> Any:
    if _is_requirement(path):
        names = _get(tool, path[:-1])
        return isinstance(names, list) and path[-1] in names
    for key in path:
        tool = tool.get(key, _ABSENT) if isinstance(tool, dict) else _ABSENT
    return tool


def _put(tool: Object, path: _Path, value: Any) -> None:
    if _is_requirement(path):
        schema = _get(tool, path[:-2])
        schema["required"] = [name for name in schema.get("required", ()) if name != path[-1]] + [path[-1]] * value
    elif value is _ABSENT:
        del _get(tool, path[:-1])[path[-1]]
    else:
        _get(tool, path[:-1])[path[-1]] = value


def _split_path(path: _Path) -> tuple[str, str]:
    """The parameter that a path is in, such as "address.city", and which of its fields it leads to."""
    if _is_requirement(path):
        return ".".join(filter(None, [_split_path(path[:-1])[0], path[-1]])), "required"
    names, field, keys = [], "", iter(path)
    for field in keys:
        if field in ("properties", "$defs", "definitions") and (name := next(keys, None)):
            names.append(name)
            field = ""
    return ".".join(names), field


def _describe(path: _Path) -> str:
    parameter, field = _split_path(path)
    if field == "required" and parameter:
        return f'whether the parameter "{parameter}" is required'
    return " of ".join(filter(None, [field and f"the {field}", parameter and f'the parameter "{parameter}"']))


def _quote(tool: Object, paths: Iterable[_Path]) -> tuple[str, ...]:
    return tuple(
        f"{'.'.join(filter(None, _split_path(path)))}: {dump(value).decode()}"
        for path in paths
        if (value := _get(tool, path)) is not _ABSENT
    )
