"""Puts a prompt file, as a person typed it, into the one spelling that is hashed, archived and parsed.

A line that could be either a role or text is refused, because a wrong guess would put an end user's input among the
instructions.
"""

import re
from textwrap import dedent
from typing import NamedTuple

from playhead.errors import PromptError

_ROLES = "system|developer|user|assistant"
_BLANK = r"[\s\u200b-\u200f\u2060\ufeff]"
_ROLE = re.compile(rf"[\u200b-\u200f\u2060\ufeff]*+({_ROLES}){_BLANK}*+[:：]{_BLANK}*+(.*)", re.IGNORECASE)
_DECORATED = re.compile(
    rf"(?:\s++|[#*_>-][\s#*_>-]*+)({_ROLES})[*_\s]*+(?P<colon>[:：])[*_\s]*+(?P<rest>.*)"
    rf"|\s*+[#*\[<][\s#*|]*+({_ROLES})(?: message| prompt)?[\s*|\]>]*+",
    re.IGNORECASE,
)
_DASHES = re.compile(r"-{3,}|[-–—]*[–—][-–—]*")
_ENTRY = re.compile(r"([A-Za-z][\w.]*+)\s*+[:：]\s*+(.*)")
_CURLY = re.compile(r"[“„]([^“”\"\\]*+)[”“]|‘([^‘’\"\\]*+)’")
_SETTING = re.compile(r"(?:version|model|temperature|max_tokens) *[:=] *\S+")
_CODE_FENCE = re.compile(r"\s*(?:```|~~~)[^`]*")
_AS_TEXT = 'To keep it as text, write its first word as {{{{ "{}" }}}}.'


class Line(NamedTuple):
    """A line, with its number in the file as it was typed."""

    number: int
    text: str


def tidy(texts: list[str]) -> list[Line]:
    """Normalize the front matter, and put each role alone on its line. An error starts with its line number."""
    if any(_ROLE.fullmatch(text.lstrip()) or text.strip() == "---" for text in texts):
        texts = dedent("\n".join(texts)).split("\n")
    lines = [Line(number, text) for number, text in enumerate(texts, 1)]
    lines = lines[next((index for index, line in enumerate(lines) if line.text), len(lines)) :]
    front = _tidy_front_matter(lines)
    return front + _tidy_roles(lines[len(front) :])


def _tidy_front_matter(lines: list[Line]) -> list[Line]:
    written = [line for line in lines if line.text]
    if not written:
        return []
    first, second = written[0], written[:2][-1]
    has_setting = bool(_SETTING.fullmatch(second.text))
    if first.text != "---" and not (has_setting and _DASHES.fullmatch(first.text.strip())):
        is_unfenced = _SETTING.fullmatch(first.text) and second is not first
        if (is_unfenced and (has_setting or _DASHES.fullmatch(second.text) or _ROLE.fullmatch(second.text))) or (
            has_setting and first.text in ("+++", "--", "```yaml")
        ):
            raise PromptError(
                f"line {first.number}: this looks like front matter, but would be sent to the model. "
                "Write it as `key: value` lines between two lines of ---."
            )
        return []
    front = [first._replace(text="---")]
    for line in lines[1:]:
        if _DASHES.fullmatch(line.text):
            return [*front, line._replace(text="---")]
        front.append(line._replace(text=_tidy_entry(line.text)))
    return lines  # The parser reports that it never ends.


def _tidy_entry(text: str) -> str:
    if not (entry := _ENTRY.fullmatch(text)):
        return text
    key, value = entry.groups()
    if value.startswith(("[", "{", "“", "„", "‘")) and '"' not in value and "'" not in value:
        value = _CURLY.sub(lambda quoted: f'"{quoted[1] or quoted[2] or ""}"', value)
    is_plain = text == f"{key}:" or (text.startswith((f"{key}: ", f"{key} :")) and text.endswith(f" {value}"))
    return text if is_plain else f"{key}: {value}"


def _tidy_roles(lines: list[Line]) -> list[Line]:
    written = [line for line in lines if line.text]
    prose = _outside_code(written)
    roles = {line.number: role for line in prose if (role := _ROLE.fullmatch(line.text))}
    has_turns = any(not role[2] and role[1].lower() in ("user", "assistant") for role in roles.values())
    opening = roles.get(written[0].number) if written else None
    has_input = any("{{" in role[2] and role[1].islower() for role in roles.values())
    tidied, current, has_user = [], "system", False
    for line in lines:
        role = _ROLE.fullmatch(line.text)
        if role is None or (role[2] and line.number not in roles):
            tidied.append(line)
            continue
        name, rest = role.groups()
        if rest:
            takes_input = "{{" in rest and current in ("system", "developer")
            is_like_opening = opening and opening[2] and opening[1].islower() == name.islower()
            is_last = takes_input and line is written[-1]
            is_role = line is written[0] or (
                not has_turns and (is_like_opening or is_last or (has_input and name.islower()))
            )
            if not (is_role or takes_input or name.islower()):
                tidied.append(line)  # Such as a sample dialogue.
                continue
            if not is_role or rest in ("|", "|-", ">", ">-"):
                raise _ambiguity_error(line, name)
        is_plain = not rest and line.text.replace(" ", "") == f"{name}:"
        tidied.append(line if is_plain else line._replace(text=f"{name}:"))
        tidied += [line._replace(text=rest)] * bool(rest)
        current = name.lower()
        has_user |= current == "user"
    if not has_user:
        _refuse_decorated_roles(prose)
    return tidied


def _outside_code(lines: list[Line]) -> list[Line]:
    prose: list[Line] = []
    block: list[Line] = []
    for line in lines:
        if _CODE_FENCE.fullmatch(line.text):
            block = [] if block else [line]
        else:
            (block or prose).append(line)
    return prose + block  # A code block that never closes counts as prose.


def _refuse_decorated_roles(lines: list[Line]) -> None:
    """Refuse an indented `user:` or a `## User` that may have been meant to open the missing user message."""
    has_system = False
    for line, following in zip(lines, [*lines[1:], Line(0, "")], strict=False):
        if found := _DECORATED.fullmatch(line.text):
            name, rest = found[1] or found[4], found["rest"]
            has_system |= name.lower() == "system"
            is_input = "{{" in (rest or following.text) and not (rest and following.text and not name.islower())
            if name.lower() == "user" and (has_system or (is_input and (found["colon"] or following is lines[-1]))):
                raise _ambiguity_error(line, name)


def _ambiguity_error(line: Line, name: str) -> PromptError:
    return PromptError(
        f"line {line.number}: {line.text.strip()[:40]!r} could be text, or the start of a message. To start one, put "
        f"`{name.lower()}:` alone at the start of a line. {_AS_TEXT.format(name)}"
    )
