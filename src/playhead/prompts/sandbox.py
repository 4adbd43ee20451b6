"""Jinja for prompts: sandboxed, strict, with nothing escaped, and with every value that it makes measured."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from types import FunctionType
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from playhead.prompts.growth import MAX_BITS, METER, check_ahead, check_length

_JINJAS_OWN = ("_loop_vars", "_block_vars")


def _joined(pieces: Iterable[Any], separator: Any = "") -> Any:
    kept, length = [], -len(separator)
    for piece in pieces:
        check_length(length := length + len(separator) + len(piece))
        kept.append(piece)
    return _made(separator.join(kept))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(_joined)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # In data, `order.items` means the key, not the dict's method.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        METER.get().step()
        given = {name: value for name, value in kwargs.items() if name not in _JINJAS_OWN}
        check_length(sum(map(METER.get().size, [*args, *given.values()])))
        # Jinja wraps `format`, which is measured as `format_map` is.
        wrapped = getattr(obj, "__wrapped__", None) if isinstance(obj, FunctionType) else None
        if isinstance(owner := getattr(wrapped or obj, "__self__", None), str | bytes | int):
            if obj.__name__ == "join":
                return _joined(args[0], owner)
            check_ahead("format_map" if wrapped else obj.__name__, owner, *args, **given)
        return _made(super().call(context, obj, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and left.bit_length() * right > MAX_BITS:
            raise OverflowError("the power is too large")
        if operator == "%" and isinstance(left, str | bytes):
            check_ahead("format", left, right)
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sequence) and isinstance(times, int):
                check_length(METER.get().size(repeated) * times)
        return _made(super().call_binop(context, operator, left, right))


class Metering(NodeTransformer):
    """Sends through filters what Jinja would compile to plain Python: loops, `~`, literals and slices."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        match node := self.generic_visit(node):
            case nodes.For():
                node.iter = _filtered(node.iter, "counted")
            case nodes.Concat():
                return _filtered(nodes.List(node.nodes, lineno=node.lineno), "join")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _filtered(node, "made")
        return node


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # Its values change, so what they add up to is never measured.
        return "<Namespace>"


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _metered(name: str, filter: Callable[..., Any]) -> Callable[..., Any]:
    start = 1 if hasattr(filter, "jinja_pass_arg") else 0

    @wraps(filter)
    def metered(*args: Any, **kwargs: Any) -> Any:
        check_ahead(name, *args[start:], **kwargs)
        result = filter(*args, **kwargs)
        if any(result is given for given in args):
            return result
        return map(_made, result) if isinstance(result, Iterator) else _made(result)

    return metered


def _made(value: Any) -> Any:
    return METER.get().made(value)


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        METER.get().step()
        yield item


def _join(value: Iterable[Any], d: Any = "", attribute: str | int | None = None) -> Any:
    items = value if attribute is None else map(make_attrgetter(SANDBOX, attribute), value)
    return _joined(map(str, items), str(d))


def _as_json(value: Any, indent: int | str | None = None) -> Any:
    # Jinja's own `tojson` escapes for HTML. `str` makes an undefined value raise its error.
    encoder = json.JSONEncoder(ensure_ascii=False, indent=indent, default=str)
    return _joined([encoder.encode(value)] if indent is None else encoder.iterencode(value))


def _as_text(value: Any) -> Any:
    return _as_json(value) if value is None or isinstance(value, bool | dict | list | tuple) else str(value)


SANDBOX = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_as_text, optimized=False)
# Links in HTML and filler text have no place in a prompt, and their size cannot be told ahead.
del SANDBOX.filters["urlize"], SANDBOX.globals["lipsum"]
SANDBOX.globals["namespace"] = _Namespace
SANDBOX.filters["tojson"] = _as_json
SANDBOX.filters = {name: _metered(name, filter) for name, filter in SANDBOX.filters.items()}
SANDBOX.filters |= {"join": _join, "counted": _counted, "made": _made}
