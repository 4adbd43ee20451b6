"""A message's text, compiled and filled in, with errors that name the line or the variable."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice
from typing import Any

import jinja2
from jinja2 import meta, nodes

from playhead.errors import PromptError
from playhead.prompts.growth import METER, RenderLimits, check_length
from playhead.prompts.sandbox import SANDBOX, Metering

MAX_TOKENS = 50_000
"""Of Jinja's syntax, in one file. Compiling takes far more time and memory than reading text does."""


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


def fill(name: str, blanks: Sequence[CompiledMessage], variables: Mapping[str, Any]) -> list[str]:
    """The text of each message."""
    started = METER.set(RenderLimits())
    texts, length = [], 0
    try:
        for blank in blanks:
            pieces = []
            for piece in blank.compiled.generate(variables):
                check_length(length := length + len(piece))
                pieces.append(piece)
            texts.append("".join(pieces))
    except Exception as error:  # An expression can raise whatever Python can.
        raise PromptError(f"The prompt {name!r} {_problem(error, blanks, variables)}") from None
    finally:
        METER.reset(started)
    return texts


def _problem(error: Exception, blanks: Sequence[CompiledMessage], variables: Mapping[str, Any]) -> str:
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
