"""Jinja for prompts: sandboxed, strict, bounded, and with nothing escaped."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from functools import lru_cache, wraps
from itertools import count
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.filters import do_format
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from playhead.errors import PromptError

MAX_CHARS = 32_000_000
MAX_STEPS = 500_000
"""Turns of loops, and calls, in one rendering."""

_MOST_BITS = 4096
_WIDEST = 9_999
_PADDING_FILTERS = ("center", "indent", "tojson", "batch", "slice", "round")
_PADDING_METHODS = ("center", "ljust", "rjust", "zfill", "expandtabs", "to_bytes")
_WIDTH_IN_FORMAT = re.compile(r"(?:%[-+ #]{0,4}|\{\w{0,99}:[^\d{}]{0,4})(\d{0,99})\.?(\d{0,99})")
_steps: ContextVar[Iterator[int]] = ContextVar("steps")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        if attribute in ("format", "format_map"):
            _check_format(obj)
        # In data, `order.items` means the key, not the dict's method.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        _step()
        if getattr(obj, "__name__", None) in _PADDING_METHODS:
            _check_widths(*args, *kwargs.values())
        return super().call(context, obj, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and left.bit_length() * right > _MOST_BITS:
            raise OverflowError("the power is too large")
        if operator == "%":
            _check_format(left)
        for repeated, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(repeated, Sequence) and isinstance(times, int):
                _check_length(len(repeated) * times)
        return super().call_binop(context, operator, left, right)


def _step() -> None:
    if next(_steps.get()) > MAX_STEPS:
        raise OverflowError(f"its loops take more than the limit of {MAX_STEPS:,} steps")


def _check_length(length: int) -> None:
    if length > MAX_CHARS:
        raise OverflowError(f"it grows past the limit of {MAX_CHARS:,} characters")


def _check_widths(*arguments: Any) -> None:
    if any(isinstance(argument, int) and argument > _WIDEST for argument in arguments):
        raise OverflowError(f"it asks for a width past the limit of {_WIDEST:,}")


def _check_format(text: Any) -> None:
    if isinstance(text, str):
        _check_widths(*[int(number) for found in _WIDTH_IN_FORMAT.findall(text) for number in found if number])


def _bounded(pad: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(pad)
    def bounded(value: Any, *args: Any, **kwargs: Any) -> Any:
        _check_widths(*args, *kwargs.values())
        return pad(value, *args, **kwargs)

    return bounded


def _formatted(text: Any, *args: Any, **kwargs: Any) -> str:
    _check_format(text)
    return do_format(text, *args, **kwargs)


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step()
        yield item


def _as_json(value: Any, indent: int | None = None) -> str:
    # Jinja's own `tojson` escapes for HTML. `str` makes an undefined value raise its error.
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def _as_text(value: Any) -> str:
    return _as_json(value) if value is None or isinstance(value, bool | dict | list | tuple) else str(value)


_SANDBOX = _Sandbox(undefined=jinja2.StrictUndefined, finalize=_as_text, optimized=False)
_SANDBOX.filters |= {"tojson": _as_json, "counted": _counted, "format": _formatted}
_SANDBOX.filters |= {name: _bounded(_SANDBOX.filters[name]) for name in _PADDING_FILTERS}
del _SANDBOX.globals["lipsum"]


class Blank:
    """One message's compiled text. `needed` leaves out the variables that it gives a default or tests for."""

    def __init__(self, source: str) -> None:
        tree = _SANDBOX.parse(source)
        for other in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
            raise jinja2.TemplateSyntaxError("a prompt cannot read another file", other.lineno)
        self.variables = frozenset(meta.find_undeclared_variables(tree))
        self.needed = self.variables - set(_optional_names(tree))
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno)
        self.compiled = _SANDBOX.from_string(tree)


def _optional_names(tree: nodes.Template) -> Iterator[str]:
    for guard in tree.find_all((nodes.Filter, nodes.Test)):
        match guard:
            case nodes.Filter(name="default" | "d", node=nodes.Name(name=name)):
                yield name
            case nodes.Test(name="defined" | "undefined", node=nodes.Name(name=name)):
                yield name


@lru_cache(maxsize=1024)
def compile_text(source: str, first_line: int) -> Blank:
    """A message's text, ready to fill. An error begins with its line in the file."""
    try:
        return Blank(source)
    except jinja2.TemplateSyntaxError as error:
        advice = "A block must end before the next role line, and literal braces go inside {% raw %}...{% endraw %}."
        line = first_line + error.lineno - 1
        raise PromptError(f"line {line}: {str(error.message).rstrip('.')}. {advice}") from None
    except (RecursionError, SyntaxError, ValueError):
        raise PromptError(f"line {first_line}: this message is too intricate to compile. Simplify it.") from None


def fill(name: str, blanks: Sequence[Blank], variables: Mapping[str, Any]) -> list[str]:
    """The text of each message."""
    _steps.set(count())
    texts, length = [], 0
    try:
        for blank in blanks:
            pieces = []
            for piece in blank.compiled.generate(variables):
                _check_length(length := length + len(piece))
                pieces.append(piece)
            texts.append("".join(pieces))
    except Exception as error:  # An expression can raise whatever Python can.
        raise PromptError(f"The prompt {name!r} {_problem(error, blanks, variables)}") from None
    return texts


def _problem(error: Exception, blanks: Sequence[Blank], variables: Mapping[str, Any]) -> str:
    used = {name for blank in blanks for name in blank.variables}
    missing = {name for name in used - variables.keys() if str(error) == f"{name!r} is undefined"}
    if not missing:
        return f"cannot be rendered: {error!s:.300}. Check the template against the values given."
    missing |= {name for blank in blanks for name in blank.needed} - variables.keys()
    spare = {name.lower(): name for name in variables.keys() - used if len(name) < 100}
    named = [
        f"{name!r}" + "".join(f" (you gave {spare[near]!r})" for near in get_close_matches(name.lower(), spare, n=1))
        for name in sorted(missing)
    ]
    return f"has no value for {', '.join(named)}. Add {'it' if len(named) == 1 else 'them'} to the variables."
