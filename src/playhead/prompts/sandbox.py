"""The Jinja sandbox for prompts. An undefined variable is an error, nothing is escaped, and work is limited."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from functools import lru_cache, partial, wraps
from itertools import chain, islice
from types import FunctionType
from typing import Any, TypeVar

import jinja2
from jinja2 import Undefined, meta, nodes
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from playhead.errors import PromptError

MAX_CHARS = 32_000_000
"""The longest that the messages together, or any one value that a template makes, may be."""
MAX_MADE = 500_000_000
"""The most characters in all the values that a template makes."""
MAX_STEPS = 500_000
"""The most loop iterations and calls."""
MAX_TOKENS = 50_000
"""The most tokens of Jinja's syntax in one file. Compiling takes far more time and memory than reading text does."""
MAX_WIDTH = 9_999
MAX_BITS = 4096

_T = TypeVar("_T")
_ITEM = 32
"""What a place in a list costs, in characters."""
_PERCENT_FIELD = re.compile(r"%%|%(?:\([^()]*+\))?([-+ #\d.*]*+)")
_BRACE_FIELD = re.compile(r"\{\{|\{[^{}:]*+([^{}]*+\{?)")
_NUMBER = re.compile(r"\d{1,99}")
_LAYOUT = re.compile(r"\D{0,6}(\d{1,99})\D{0,3}")
_JINJA_KEYWORDS = ("_loop_vars", "_block_vars")
_PADDING = {
    "center",
    "ljust",
    "rjust",
    "zfill",
    "expandtabs",
    "to_bytes",
    "indent",
    "tojson",
    "batch",
    "slice",
    "round",
}


class RenderLimits:
    """Counts one rendering's steps and values. Each method raises OverflowError past a limit."""

    def __init__(self) -> None:
        self._steps = self._made = 0
        # A template cannot change a list, and one that is kept here keeps its id.
        self._sizes: dict[int, tuple[object, int]] = {}

    def step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise OverflowError(f"its loops take more than the limit of {MAX_STEPS:,} steps")

    def size(self, value: Any) -> int:
        """About the length of a value as text. A list that holds one text twice is twice as long."""
        if isinstance(value, str | bytes):
            return len(value)
        if isinstance(value, int):
            return value.bit_length() // 3
        if not isinstance(value, Collection) or isinstance(value, range | Undefined):
            return 1
        if id(value) not in self._sizes:
            self._spend(_ITEM * len(value))
            items = chain(value, value.values()) if isinstance(value, Mapping) else value
            self._sizes[id(value)] = value, 2 * len(value) + sum(map(self.size, items))
        return self._sizes[id(value)][1]

    def count(self, value: _T) -> _T:
        """Count a value that the template has made."""
        if isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise OverflowError("a number is too large")
        check_length(self.size(value))
        self._spend(len(value) if isinstance(value, str | bytes) else _ITEM)
        return value

    def _spend(self, characters: int) -> None:
        self._made += characters
        if self._made > MAX_MADE:
            raise OverflowError(f"its expressions make more than the limit of {MAX_MADE:,} characters")


METER: ContextVar[RenderLimits] = ContextVar("meter")


def check_length(length: int) -> None:
    if length > MAX_CHARS:
        raise OverflowError(f"it grows past the limit of {MAX_CHARS:,} characters")


def check_widths(*arguments: Any) -> None:
    if any(isinstance(argument, int) and abs(argument) > MAX_WIDTH for argument in arguments):
        raise OverflowError(f"it asks for a width past the limit of {MAX_WIDTH:,}")


def check_ahead(name: str, *args: Any, **kwargs: Any) -> None:
    """Refuse a filter or method whose result could be too large to make and measure afterwards."""
    if name in _PADDING:
        check_widths(*args[1:], *kwargs.values())
    if name in _LENGTHS:
        check_length(_LENGTHS[name](*args, **kwargs))


def _size(value: Any) -> int:
    return METER.get().size(value)


def _measure_replace(text: Any, old: Any, new: Any, count: int | None = None) -> int:
    if not isinstance(text, bytes):
        text, old, new = str(text), str(old), str(new)
    times = text.count(old) if count is None or count < 0 else min(count, text.count(old))
    return len(text) + times * (len(new) - len(old))


def _measure_indent(text: Any, width: int | str = 4, *_: Any, **__: Any) -> int:
    return len(str(text).splitlines()) * (width if isinstance(width, int) else len(width))


def _measure_wordwrap(
    text: Any, width: int = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> int:
    return (len(text.splitlines()) + 2 * len(text) // max(width, 1)) * len(wrapstring or "")


def _measure_translate(text: Any, table: Any, *_: Any) -> int:
    return len(text) * max(map(_size, table.values() if isinstance(table, dict) else table or ()), default=1)


def _measure_format(field: re.Pattern[str], text: Any, /, *args: Any, **kwargs: Any) -> int:
    layouts, values = field.findall(str(text)), list(_spread([*args, *kwargs.values()]))
    layout = " ".join(layouts)
    widths = [int(number) for number in _NUMBER.findall(layout)]
    check_widths(*widths)
    if "*" in layout or "{" in layout:  # One of the values is a width.
        widths += [abs(value) for value in values if isinstance(value, int)]
        widths += [int(found[1]) for value in values if isinstance(value, str) and (found := _LAYOUT.fullmatch(value))]
    return len(layouts) * max([0, *widths, *map(_size, values)])


def _spread(args: Iterable[Any]) -> Iterable[Any]:
    """The values that a format can reach: its arguments, and the items of those."""
    for value in args:
        yield value
        yield from value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()


_LENGTHS: dict[str, Callable[..., int]] = {
    "replace": _measure_replace,
    "indent": _measure_indent,
    "wordwrap": _measure_wordwrap,
    "format": partial(_measure_format, _PERCENT_FIELD),
    "format_map": partial(_measure_format, _BRACE_FIELD),
    "expandtabs": lambda text, tabsize=8: text.count("\t" if isinstance(text, str) else b"\t") * tabsize,
    "translate": _measure_translate,
}


def _join_within_limit(pieces: Iterable[Any], separator: Any = "") -> Any:
    kept, length = [], -len(separator)
    for piece in pieces:
        check_length(length := length + len(separator) + len(piece))
        kept.append(piece)
    return _count_value(separator.join(kept))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(_join_within_limit)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # In data, `order.items` means the key, not the dict's method.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        METER.get().step()
        given = {name: value for name, value in kwargs.items() if name not in _JINJA_KEYWORDS}
        check_length(sum(map(_size, [*args, *given.values()])))
        # Jinja wraps `format`, which is measured as `format_map` is.
        wrapped = getattr(obj, "__wrapped__", None) if isinstance(obj, FunctionType) else None
        if isinstance(owner := getattr(wrapped or obj, "__self__", None), str | bytes | int):
            if obj.__name__ == "join":
                return _join_within_limit(args[0], owner)
            check_ahead("format_map" if wrapped else obj.__name__, owner, *args, **given)
        return _count_value(super().call(context, obj, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and left.bit_length() * right > MAX_BITS:
            raise OverflowError("the power is too large")
        if operator == "%" and isinstance(left, str | bytes):
            check_ahead("format", left, right)
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sequence) and isinstance(times, int):
                check_length(_size(repeated) * times)
        return _count_value(super().call_binop(context, operator, left, right))


class Metering(NodeTransformer):
    """Wraps loops, `~`, literals and slices in counting filters, since Jinja compiles them to unchecked Python."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        match node := self.generic_visit(node):
            case nodes.For():
                node.iter = _wrap_in_filter(node.iter, "counted")
            case nodes.Concat():
                return _wrap_in_filter(nodes.List(node.nodes, lineno=node.lineno), "join")
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load") | nodes.Getitem(arg=nodes.Slice()):
                return _wrap_in_filter(node, "made")
        return node


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # Its values change, so what they add up to is never measured.
        return "<Namespace>"


def _wrap_in_filter(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _meter_filter(name: str, filter: Callable[..., Any]) -> Callable[..., Any]:
    start = 1 if hasattr(filter, "jinja_pass_arg") else 0

    @wraps(filter)
    def metered(*args: Any, **kwargs: Any) -> Any:
        check_ahead(name, *args[start:], **kwargs)
        result = filter(*args, **kwargs)
        if any(result is given for given in args):
            return result
        return map(_count_value, result) if isinstance(result, Iterator) else _count_value(result)

    return metered


def _count_value(value: Any) -> Any:
    return METER.get().count(value)


def _count_steps(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        METER.get().step()
        yield item


def _join(value: Iterable[Any], d: Any = "", attribute: str | int | None = None) -> Any:
    items = value if attribute is None else map(make_attrgetter(SANDBOX, attribute), value)
    return _join_within_limit(map(str, items), str(d))


def _as_json(value: Any, indent: int | str | None = None) -> Any:
    # Jinja's own `tojson` escapes for HTML. `str` makes an undefined value raise its error.
    encoder = json.JSONEncoder(ensure_ascii=False, indent=indent, default=str)
    return _join_within_limit([encoder.encode(value)] if indent is None else encoder.iterencode(value))


def _as_text(value: Any) -> Any:
    return _as_json(value) if value is None or isinstance(value, bool | dict | list | tuple) else str(value)


SANDBOX = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_as_text, optimized=False)
# Links in HTML and filler text have no place in a prompt, and their size cannot be told ahead.
del SANDBOX.filters["urlize"], SANDBOX.globals["lipsum"]
SANDBOX.globals["namespace"] = _Namespace
SANDBOX.filters["tojson"] = _as_json
SANDBOX.filters = {name: _meter_filter(name, filter) for name, filter in SANDBOX.filters.items()}
SANDBOX.filters |= {"join": _join, "counted": _count_steps, "made": _count_value}


class CompiledMessage:
    """One message's compiled text. `needed` leaves out the variables that it gives a default or tests for."""

    def __init__(self, source: str) -> None:
        tree = SANDBOX.parse(source)
        for other in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
            raise jinja2.TemplateSyntaxError("a prompt cannot read another file", other.lineno)
        self.variables = frozenset(meta.find_undeclared_variables(tree))
        self.needed = self.variables - set(_optional_names(tree))
        self.compiled = SANDBOX.from_string(Metering().visit(tree))


def _optional_names(tree: nodes.Template) -> Iterator[str]:
    for guard in tree.find_all((nodes.Filter, nodes.Test)):
        match guard:
            case nodes.Filter(name="default" | "d", node=nodes.Name(name=name)):
                yield name
            case nodes.Test(name="defined" | "undefined", node=nodes.Name(name=name)):
                yield name


def check_tokens(sources: Iterable[str]) -> None:
    """Refuse messages that have too much syntax to compile. A fault in it is left for `compile_text` to report."""
    tokens = (kind for source in sources for _, kind, _ in SANDBOX.lex(source) if kind not in ("data", "whitespace"))
    with contextlib.suppress(jinja2.TemplateSyntaxError):
        if next(islice(tokens, MAX_TOKENS, None), None):
            raise PromptError(f"line 1: its tags hold more than the limit of {MAX_TOKENS:,} tokens. Use a loop.")


@lru_cache(maxsize=1024)
def compile_text(source: str, first_line: int) -> CompiledMessage:
    """A message's text, ready to fill. An error begins with its line in the file."""
    try:
        return CompiledMessage(source)
    except jinja2.TemplateSyntaxError as error:
        advice = "A block must end before the next role line, and literal braces go inside {% raw %}...{% endraw %}."
        line = first_line + error.lineno - 1
        raise PromptError(f"line {line}: {str(error.message).rstrip('.')}. {advice}") from None
    except (RecursionError, SyntaxError, ValueError):
        raise PromptError(f"line {first_line}: this message is too intricate to compile. Simplify it.") from None


def fill(name: str, messages: Sequence[CompiledMessage], variables: Mapping[str, Any]) -> list[str]:
    """The text of each message."""
    started = METER.set(RenderLimits())
    texts, length = [], 0
    try:
        for message in messages:
            pieces = []
            for piece in message.compiled.generate(variables):
                check_length(length := length + len(piece))
                pieces.append(piece)
            texts.append("".join(pieces))
    except Exception as error:  # An expression can raise whatever Python can.
        raise PromptError(f"The prompt {name!r} {_describe_failure(error, messages, variables)}") from None
    finally:
        METER.reset(started)
    return texts


def _describe_failure(error: Exception, messages: Sequence[CompiledMessage], variables: Mapping[str, Any]) -> str:
    used = {name for message in messages for name in message.variables}
    missing = {name for name in used - variables.keys() if str(error) == f"{name!r} is undefined"}
    if not missing:
        return f"cannot be rendered: {error!s:.300}. Check the template against the values given."
    missing |= {name for message in messages for name in message.needed} - variables.keys()
    spare = {name.lower(): name for name in variables.keys() - used if len(name) < 100}
    named = [
        f"{name!r}" + "".join(f" (you gave {spare[near]!r})" for near in get_close_matches(name.lower(), spare, n=1))
        for name in sorted(missing)
    ]
    return f"has no value for {', '.join(named)}. Add {'it' if len(named) == 1 else 'them'} to the variables."
