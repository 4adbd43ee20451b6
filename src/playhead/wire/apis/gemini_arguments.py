"""Put together a function call whose arguments Vertex streams value by value, as `partialArgs`."""

import re
from typing import Any

from playhead.wire.json_values import MAX_DEPTH, Object, as_object, as_text, dump, objects

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""")
_ESCAPE = re.compile(r"\\(.)")

_Path = tuple[str | int, ...]


def is_fragment(call: Object) -> bool:
    return bool(call.get("willContinue") or call.get("partialArgs"))


def join_streamed_calls(parts: list[Any]) -> list[Any]:
    """A stream's parts, with the fragments of each function call made one part."""
    joined: list[Any] = []
    current: _StreamedCall | None = None
    for part in parts:
        call = part.get("functionCall") if isinstance(part, dict) else None
        if not isinstance(call, dict):
            joined.append(part)
            continue
        if call.get("name") and not (current and current.is_continued_by(call)):
            current = _StreamedCall() if is_fragment(call) else None
            joined.append(current or part)
        elif current is None and call:
            joined.append(part)
        if current:
            current.add(part)
    return [each.to_part() if isinstance(each, _StreamedCall) else each for each in joined]


class _StreamedCall:
    def __init__(self) -> None:
        self.part: Object = {}
        self.call: Object = {}
        self.values: dict[_Path, list[Any]] = {}
        self.is_open = True

    def is_continued_by(self, call: Object) -> bool:
        """Whether a fragment that has a name merely repeats this call's."""
        is_same = call["name"] == self.call["name"] and call.get("id") in (None, self.call.get("id"))
        return self.is_open and is_same and "partialArgs" in call

    def add(self, part: Object) -> None:
        call = part["functionCall"]
        self.part = part | self.part
        self.call |= {key: call[key] for key in ("name", "id", "args") if call.get(key)}
        self.is_open = bool(call.get("willContinue"))
        for piece in objects(call.get("partialArgs")):
            path = _read_path(as_text(piece.get("jsonPath")))
            if isinstance(text := piece.get("stringValue"), str):
                self.values.setdefault(path, []).append(text)
            elif piece.keys() & {"numberValue", "boolValue", "nullValue"}:
                self.values[path] = [piece.get("numberValue", piece.get("boolValue"))]

    def to_part(self) -> Object:
        arguments = dict(as_object(self.call.get("args")))
        for path, pieces in self.values.items():
            _set_value(arguments, path, "".join(pieces) if isinstance(pieces[0], str) else pieces[0])
        # Arguments that never ended must not look whole, so they read as JSON that was cut short.
        shown = dump(arguments).decode()[:-1] if self.is_open else arguments
        return self.part | {"functionCall": self.call | {"args": shown}}


def _read_path(path: str) -> _Path:
    steps = _STEP.findall(path)[: MAX_DEPTH // 2]
    return tuple(
        [int(at) if at else name or _ESCAPE.sub(r"\1", single or double) for name, at, single, double in steps]
    )


def _set_value(holder: Any, path: _Path, value: Any) -> None:
    """Set the value at a path, unless the path contradicts an earlier one."""
    for depth, key in enumerate(path, 1):
        new = value if depth == len(path) else [] if isinstance(path[depth], int) else {}
        if isinstance(holder, dict) and isinstance(key, str):
            holder = holder.setdefault(key, new)
        elif isinstance(holder, list) and isinstance(key, int):
            if key >= len(holder):
                holder.append(new)
            holder = holder[min(key, len(holder) - 1)]
        else:
            return
