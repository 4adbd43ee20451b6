"""Rules about an answer's text."""

from playhead.conversation import Answer, Reasoning, Refusal, Text, ToolCall
from playhead.evaluators.definition import Definition
from playhead.evaluators.scores import Finding
from playhead.text import normalize
from playhead.wire.documents import dump, unescape_json
from playhead.wire.reading import ParsedCall


def non_empty(definition: Definition, reading: ParsedCall) -> Finding:
    for part in reading.answer.parts:
        if (part.text and not part.text.isspace()) if isinstance(part, Text) else not isinstance(part, Reasoning):
            return True, "The answer is not empty."
    return False, "The answer has no text and no tool call."


def not_truncated(definition: Definition, reading: ParsedCall) -> Finding:
    if reading.answer.stop == "length":
        return False, "The answer was cut off at the token limit."
    return True, "The answer was not cut off."


def contains(definition: Definition, reading: ParsedCall) -> Finding:
    text = _comparable(read_answer_text(reading.answer), definition)
    found = [term for term in definition.terms if _comparable(term, definition) in text]
    missing = [term for term in definition.terms if term not in found]
    # A negated list is a list of banned terms, where one is enough to fail.
    if found and (definition.any or definition.negate or not missing):
        return True, f"Contains {', '.join(map(repr, found))}."
    return False, f"Does not contain {', '.join(map(repr, missing))}."


def matches(definition: Definition, reading: ParsedCall) -> Finding:
    import regex

    if found := regex.search(definition.pattern, read_answer_text(reading.answer), timeout=definition.timeout_s):
        return True, f"Matches {definition.pattern} at character {found.start():,}."
    return False, f"Does not match {definition.pattern}"


def max_length(definition: Definition, reading: ParsedCall) -> Finding:
    text, usage = read_answer_text(reading.answer), reading.record.usage
    if (most := definition.max_chars) is not None and len(text) > most:
        return False, f"Has {len(text):,} characters, and the limit is {most:,}."
    if (most := definition.max_words) is not None and len(text.split(maxsplit=most)) > most:
        return False, f"Has more than {most:,} words."
    if (most := definition.max_tokens) is not None and text:
        if usage.output_tokens is None:
            return None, "The number of tokens is not known."
        if (tokens := usage.output_tokens - (usage.reasoning_tokens or 0)) > most:
            return False, f"Has {tokens:,} tokens, and the limit is {most:,}."
    return True, "The answer is within the limit."


def no_pii(definition: Definition, reading: ParsedCall) -> Finding:
    from playhead.evaluators.pii import find_pii

    texts = [unescape_json(reading.answer.text), *_read_arguments(reading.answer)]
    if kinds := find_pii("\n".join(texts), definition.kinds, timeout_s=definition.timeout_s):
        return False, f"Holds personal data: {', '.join(kinds)}."
    return True, "No personal data was found."


def read_answer_text(answer: Answer) -> str:
    """What a check of the text reads. Where there is none, that is the refusal or the tools' arguments."""
    if (text := answer.text).strip():
        return unescape_json(text)
    refusals = [part.text for part in answer.parts if isinstance(part, Refusal)]
    return "\n".join([*refusals, *_read_arguments(answer)]) or text


def _read_arguments(answer: Answer) -> list[str]:
    values = [part.arguments for part in answer.parts if isinstance(part, ToolCall)]
    return [unescape_json(value if isinstance(value, str) else dump(value).decode()) for value in values]


def _comparable(text: str, definition: Definition) -> str:
    return normalize("NFC", text if definition.case_sensitive else text.casefold())
