"""A prompt file's front matter: plain YAML that names a version, a model and request parameters."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from playhead.errors import PromptError
from playhead.prompts.normalize import tidy
from playhead.wire import APIS
from playhead.wire.apis.base import common_name, with_value

TEXT_KEYS = ("version", "model", "description")
MAX_CHARS = 100_000
MAX_DEPTH = 40

_NUMERIC = frozenset({"temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty"})
_PLAIN = re.compile(r"[A-Za-z][\w./-]*")
_RESERVED = frozenset({*[api.history_key for api in APIS.values()], "system", "instructions", "playhead"})


class _FrontMatterLoader(yaml.SafeLoader):
    """Reads what JSON can hold: a date stays text, and 1e-3 is a number."""


_FrontMatterLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_FrontMatterLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?\d++(?:\.\d*+)?[eE][-+]?\d++$"), "-0123456789"
)


def read_front_matter(text: str) -> dict[str, Any]:
    """Parse the keys that have a value. `text` starts at the file's second line. Errors start with a line number."""
    if len(text) > MAX_CHARS:
        raise PromptError(f"line 1: the front matter is longer than the limit of {MAX_CHARS:,} characters. Shorten it.")
    try:
        _check_size(text)
        return _read_entries(_FrontMatterLoader(text))
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed only at the end, so the place where it opened says more.
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise _error_at(
            error.context_mark or error.problem_mark, f"this is not valid YAML ({problem}). Fix it."
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 2
        raise PromptError(f"line {line}: YAML cannot hold the control character here. Remove it.") from None


def set_entries(text: str, entries: Mapping[str, Any]) -> str:
    """A prompt that parses, with these entries in its front matter. None removes one, and other lines stay as typed."""
    for name, value in entries.items():
        text = _set_entry(text, name, value)
    return text


def _set_entry(text: str, name: str, value: Any) -> str:
    typed = text.split("\n")
    lines = tidy([line.rstrip() for line in typed])
    if lines[0].text != "---":
        return text if value is None else f"---\n{_write_entry(name, value)}\n---\n{text}"
    front = lines[1 : next(at for at, line in enumerate(lines) if at and line.text == "---")]
    source = "\n".join(line.text for line in front)
    root, opening = yaml.compose(source, _FrontMatterLoader), lines[0].number
    if isinstance(root, yaml.CollectionNode) and root.flow_style:
        raise PromptError("The front matter is written in braces. Put each `key: value` on a line of its own.")
    indent = typed[opening - 1].partition(typed[opening - 1].strip())[0]
    known, is_written = read_front_matter(source), False
    end = opening + len(front)
    for key, node in reversed(root.value if root else []):
        old = key.value.lower() if key.value[:1].isupper() else key.value
        if common_name(old) == common_name(name):
            new, is_written = value, True
        elif name.startswith(f"{old}.") and old in known:
            new, is_written = with_value(known[old], name.removeprefix(f"{old}.").split("."), value), True
        elif old.startswith(f"{name}."):
            new = None
        else:
            continue
        if new is not None and new == known.get(old):
            continue
        while isinstance(node, yaml.CollectionNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        last = source.count("\n", 0, len(source[: node.end_mark.index].rstrip()))
        comment = front[last].text[node.end_mark.column :] if last == node.end_mark.line else ""
        written = [] if new is None else [indent + _write_entry(old, new) + comment]
        typed[opening + key.start_mark.line : opening + last + 1] = written
        end += len(written) - (last + 1 - key.start_mark.line)
    if not is_written and value is not None:
        typed.insert(end, indent + _write_entry(name, value))
    return "\n".join(typed)


def _write_entry(name: str, value: Any) -> str:
    def spell(each: Any) -> str:
        is_plain = isinstance(each, str) and _PLAIN.fullmatch(each) and yaml.safe_load(each) == each
        return str(each) if is_plain else json.dumps(each, ensure_ascii=False)

    return f"{spell(name)}: {spell(value)}"


def _check_size(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, _FrontMatterLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise _error_at(event.start_mark, "YAML aliases are not read. Write the value out, or put it in quotes.")
        if depth > MAX_DEPTH:
            raise _error_at(event.start_mark, f"this nests deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


def _read_entries(loader: _FrontMatterLoader) -> dict[str, Any]:
    root = loader.get_single_node()
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise _error_at(
            root.start_mark, "front matter holds `key: value` lines. Write them with a space after the colon."
        )
    entries: dict[str, Any] = {}
    for key, node in root.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else ""
        # Gemini's parameters are in camelCase, but none begins with a capital.
        name = name.lower() if name[:1].isupper() else name
        if name in entries:
            raise _error_at(key.start_mark, f"{name!r} is set twice. Keep one.")
        if name in _RESERVED or not all(name.split(".")):
            raise _error_at(
                key.start_mark, f"{name!r} is not a request parameter. Put messages below the front matter."
            )
        entries[name] = _read_text(name, node) if name in TEXT_KEYS else _read_parameter(name, node, loader)
    return {name: value for name, value in entries.items() if value is not None}


def _read_text(name: str, node: yaml.Node) -> str | None:
    if not isinstance(node, yaml.ScalarNode):
        raise _error_at(node.start_mark, f"{name} must be text. Put it in quotes.")
    return None if node.tag.endswith(":null") else node.value.strip() or None


def _read_parameter(name: str, node: yaml.Node, loader: _FrontMatterLoader) -> Any:
    try:
        value = json.loads(json.dumps(loader.construct_object(node, deep=True), allow_nan=False))
    except (TypeError, ValueError, LookupError):
        raise _error_at(node.start_mark, f"the value of {name} cannot be sent as JSON. Give another.") from None
    if common_name(name) in _NUMERIC and value is not None and type(value) not in (int, float):
        raise _error_at(
            node.start_mark, f"{name} must be a number, not {value!r:.60}. Write it like 0.2 or 1024, unquoted."
        )
    return value


def _error_at(mark: Any, problem: str) -> PromptError:
    return PromptError(f"line {mark.line + 2}: {problem}")
