"""A prompt file, parsed. Jinja and YAML are imported only once there is a prompt to read."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from playhead.errors import PromptError
from playhead.exchange import PromptUse
from playhead.files import decode_text, report_os_errors
from playhead.prompts.normalize import Line, tidy
from playhead.wire.json_values import clean, dump

MAX_BYTES = 2_000_000
MAX_MESSAGES = 1000
HASH_PREFIX = "sha256:"

_FENCE = re.compile(r"^---$", re.MULTILINE)
_ROLE = re.compile(r"^(system|developer|user|assistant) *:$", re.MULTILINE | re.IGNORECASE | re.ASCII)
LINE_END = re.compile(r"\r\n?|\n")


class PromptMessage(NamedTuple):
    """A rendered message."""

    role: str
    text: str


class TemplateSection(NamedTuple):
    """A message before its variables are filled in, and the line of the file on which its text begins."""

    role: str
    source: str
    line: int


class Template(msgspec.Struct, frozen=True, kw_only=True):
    """One version of a prompt. `text` is the whole file in its tidy spelling, and `hash` covers it."""

    name: str
    text: str
    hash: str
    label: str | None
    model: str | None
    description: str | None
    params: Mapping[str, Any]
    sections: tuple[TemplateSection, ...]
    variables: tuple[str, ...]

    @property
    def version(self) -> str:
        return self.label or short_hash(self.hash)

    def render(self, variables: Mapping[str, Any]) -> tuple[PromptMessage, ...]:
        """The messages, without those that a condition or a comment leaves empty."""
        from playhead.prompts.sandbox import compile_text, fill

        texts = fill(self.name, [compile_text(section.source, section.line) for section in self.sections], variables)
        return tuple(
            PromptMessage(section.role, text)
            for section, text in zip(self.sections, texts, strict=True)
            if text.strip() or not ("{%" in section.source or "{#" in section.source)
        )

    def use(self, variables: Mapping[str, Any]) -> PromptUse:
        """What a record says of a call made from this template."""
        return PromptUse(name=self.name, version=self.version, template_hash=self.hash, variables=dump(variables))


def short_hash(template_hash: str) -> str:
    return template_hash.removeprefix(HASH_PREFIX)[:8]


def read_template(path: Path, name: str | None = None) -> Template:
    """The prompt in a file, which by default gives it its name."""
    with report_os_errors("read", path, PromptError):
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        _check_size(data, str(path))
        return _parse(name or path.stem, decode_text(data, path, PromptError), str(path), is_typed=True)


def parse_template(name: str, text: str, *, is_typed: bool = False) -> Template:
    """Parse a stored `Template.text`. With `is_typed`, the text is first normalized as a file's would be."""
    text, place = clean(text), f"The prompt {name!r}"
    _check_size(text.encode(), place)
    return _parse(name, text, place, is_typed=is_typed)


def inherit_front_matter(template: Template, base: Template) -> Template:
    """Give a template without front matter the model and parameters of `base`, and its label if the text is equal."""
    if _FENCE.match(template.text):
        return template
    if [section[:2] for section in template.sections] == [section[:2] for section in base.sections]:
        return base
    entries = {"model": base.model, **base.params}
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in entries.items() if value is not None]
    return parse_template(template.name, f"---\n{''.join(lines)}---\n{template.text}") if lines else template


def _check_size(data: bytes, place: str) -> None:
    if len(data) > MAX_BYTES:
        raise PromptError(f"{place} is larger than the limit of {MAX_BYTES:,} bytes. Pass long documents as variables.")


@lru_cache(maxsize=256)
def _parse(name: str, saved: str, place: str, *, is_typed: bool) -> Template:
    from playhead.prompts.front_matter import read_front_matter
    from playhead.prompts.sandbox import check_tokens, compile_text

    if "\0" in saved:
        raise PromptError(f"{place} holds a NUL character. Remove it, or save the file as UTF-8.")
    texts = [line.rstrip() for line in LINE_END.split(saved.removeprefix("\ufeff"))]
    try:
        lines = tidy(texts) if is_typed else [Line(*each) for each in enumerate(texts, 1)]
        text, first = _trim("\n".join([line.text for line in lines]), 0)
        text += "\n"
        line = lines[first].number if text.strip() else 1
        front, start = _split_front_matter(text, line)
        entries = read_front_matter("\n" * (line - 1) + front)
        found = _split_sections(text[start:], first + text.count("\n", 0, start))
        sections = tuple([section._replace(line=lines[section.line].number) for section in found])
        check_tokens(section.source for section in sections)
        compiled = [compile_text(section.source, section.line) for section in sections]
    except PromptError as error:
        raise PromptError(f"{place}, {error}") from None
    if not sections:
        raise PromptError(f"{place} has no text to send. Write a message in it.")
    return Template(
        name=name,
        text=text,
        hash=HASH_PREFIX + sha256(text.encode()).hexdigest(),
        label=entries.pop("version", None),
        model=entries.pop("model", None),
        description=entries.pop("description", None),
        params=entries,
        sections=sections,
        variables=tuple(sorted({variable for message in compiled for variable in message.variables})),
    )


def _split_front_matter(text: str, line: int) -> tuple[str, int]:
    """The front matter, and where the messages begin."""
    opening = _FENCE.match(text)
    if opening is None:
        return "", 0
    closing = _FENCE.search(text, opening.end())
    if closing is None:
        raise PromptError(f"line {line}: the front matter never ends. Close it with a line of ---.")
    return text[opening.end() + 1 : closing.start()], closing.end()


def _split_sections(body: str, line: int) -> Iterator[TemplateSection]:
    pieces = ["system", *_ROLE.split(body)]
    if len(pieces) > 2 * (MAX_MESSAGES + 1):
        raise PromptError(f"line {line + 1}: there are more than the limit of {MAX_MESSAGES:,} messages. Remove some.")
    for role, piece in zip(pieces[::2], pieces[1::2], strict=True):
        source, first_line = _trim(piece, line)
        if source:
            yield TemplateSection(role.lower(), source, first_line)
        line += piece.count("\n")


def _trim(text: str, line: int) -> tuple[str, int]:
    """Strip the blank lines around a text that begins on `line`. Also returns the line on which it then begins."""
    rest = text.lstrip("\n")
    return rest.rstrip(), line + len(text) - len(rest)
