"""Find the question in a message that also holds instructions and retrieved documents."""

import re

_REACH = 2000
"""How far from either end of a message the question is looked for."""
_LONGEST = 400

_NAME = r"(?:(?:user|customer|original|the)(?:'s)?[ _])?(?:question|query|frage|pregunta|pergunta|domanda|问题|質問)"
_LABEL = re.compile(
    rf"(?:^|(?<=[.\]>\"] ))[ #*]{{0,8}}(?:{_NAME}|q|user|human|customer)\**[:：]\**|^#{{1,6}} {_NAME}$|<{_NAME}>",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER = r"[ #*]{0,8}(?:(?:helpful |final )?answer|a|assistant|response)\**:\**"
_ANSWERED = re.compile(rf"\s*+{_ANSWER}\s*+\S", re.IGNORECASE)
_END = re.compile(rf"\n\s*\n|</|\n<|\n-{{3}}|\n{_ANSWER}|\n\w+:|(?<=\?) (?={_ANSWER}|context:)", re.IGNORECASE)
_CUE = re.compile(_ANSWER, re.IGNORECASE)
_OPENING = re.compile(r"\b(?:context|documents?|sources?|passages?|excerpts?)\b|^\[\w+\]|^<\w+", re.IGNORECASE)
_MARKS = ("?", "？", "؟")


def find_question(message: str) -> str:
    """The part that differs from call to call and says what was asked. It is the whole message if none stands out."""
    message = message.strip()
    if _LABEL.match(message):
        return message
    return _find_labelled(message) or _find_last_line(message) or message


def _find_labelled(message: str) -> str | None:
    for start in dict.fromkeys((max(len(message) - _REACH, 0), 0)):
        # Looking for a colon or tag is far quicker than the pattern.
        if not any(mark in message[start : start + _REACH] for mark in ":：<#"):
            continue
        for label in reversed(list(_LABEL.finditer(message, start, start + _REACH))):
            rest = message[label.end() : label.end() + _REACH].lstrip()
            end = found.start() if (found := _END.search(rest)) else len(rest)
            # A question that has its answer is an example, or part of a document.
            if end and not _ANSWERED.match(rest, end):
                return rest[:end]
    return None


def _find_last_line(message: str) -> str | None:
    first = message[:_LONGEST].partition("\n")[0]
    if any(mark in first for mark in _MARKS):
        return None
    lines = [line for line in map(str.strip, message[-_REACH:].splitlines()[1:]) if line and not _CUE.fullmatch(line)]
    if not lines or not (_OPENING.search(first) or len(message) > _LONGEST):
        return None
    if asked := [line for line in lines[-2:] if line.endswith(_MARKS) and len(line) <= _LONGEST]:
        return asked[-1]
    last = lines[-1]
    stands_alone = message.endswith((f"\n\n{last}", f">\n{last}")) and len(last) <= _LONGEST and last[0].isalpha()
    return last if stands_alone and _OPENING.search(first) else None
