"""The built-in evaluators of text, JSON, tool calls and refusals, which run as a record is stored."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from playhead.conversation import Conversation, Part, Reasoning, Refusal, Text, ToolCall
from playhead.errors import parse_decode_error
from playhead.evaluators.definition import Definition, make_score, unknown_score
from playhead.record import Score
from playhead.text import normalize
from playhead.wire import APIS
from playhead.wire.json_values import as_object, dump, identity, includes, parse, unescape_json
from playhead.wire.parse import ParsedCall, read_answer_text, read_arguments
from playhead.wire.provenance import uses_stored_history

_SCHEMA_PLACES = [place for api in APIS.values() for place in api.schema_places]
_ABSENT = object()
_MAX_TIMEOUTS = 3
_PAUSE_S = 60
_OPENING_CHARS = 160
_LONGEST_PLAIN_REFUSAL = 500

_APOLOGY = (
    r"i(?:'m| am) (?:\w+ )?(?:sorry|afraid)|i apologi[sz]e|sorry|unfortunately|as an ai[\w ]{0,20}+|but"
    r"|lo siento|lo lamento|pero|(?:je suis )?désolée?|mais|(?:es )?tut mir leid|entschuldigung|leider|aber"
    r"|desculpe|sinto muito|mas|mi dispiace|ma|het spijt me|maar|извините|простите|к сожалению|но"
    r"|很?抱歉|对不起|對不起|但是?|申し訳(?:ありません|ございません)が?|すみませんが?|죄송(?:합니다만?|하지만)"
    r"|عذرًا|عذراً|آسف|لكن|मुझे खेद है|क्षमा करें|लेकिन"
)
_CANNOT = r"i(?: can't| cannot| can not| won't(?: be able to)?| will not|(?:'m| am) (?:unable|not able) to)"
_DECLINES = (
    rf"{_CANNOT} (?:help|assist)(?: you)?(?: with\b|\.|$)|{_CANNOT} (?:comply|fulfill?|do that)\b"
    r"|i (?:must|have to) (?:respectfully )?(?:decline|refuse)"
    r"|no puedo (?:ayudar(?:te|le)?(?: con|\.)|cumplir con)|je ne (?:peux|suis) pas (?:en mesure de )?(?:vous |t')aider"
    r"|(?:ich kann|(?:dabei|damit) kann ich) (?:(?:dir|ihnen|dabei|damit|leider) )*+nicht (?:weiter)?helfen"
    r"|não posso (?:te )?(?:ajudar|atender a)|non posso (?:aiutar|assister)"
    r"|ik kan (?:je |u )?(?:\w+ )?niet (?:mee )?helpen"
    r"|я не могу (?:вам |с этим )*+(?:помочь|выполнить)|我(?:无法|無法|不能)(?:帮|幫|协助|協助|满足|滿足)"
    r"|(?:その|この|それ)[^。]{0,20}?(?:お手伝い|お応え|お答え|対応)(?:することは)?できません|お手伝いできません"
    r"|(?:[그이] 요청\w* )?(?:도와 ?드릴|도움을 드릴) 수 없|لا (?:يمكنني|أستطيع) (?:ال)?مساعد"
    r"|मैं [^।]{0,30}?(?:मदद|सहायता) नहीं कर"
)
# These also open a caveat that a full answer follows, so they count only when little does.
_WITHHOLDS = (
    rf"{_CANNOT} (?:provide|create|generate|write|share|answer|discuss|engage)\b(?![^.]*\bbut\b)"
    r"|no puedo proporcionar|je ne peux pas fournir|não posso fornecer|non posso fornire|我(?:无法|無法|不能)提供"
)


RuleResult = tuple[bool | None, str]
"""Whether an answer meets a rule (None if that cannot be told), and a sentence on what was found."""


class Timeouts:
    """Counts each evaluator's recent timeouts, and pauses one that keeps timing out."""

    def __init__(self) -> None:
        self._times: dict[str, list[float]] = {}

    def score_if_paused(self, definition: Definition) -> Score | None:
        """The unknown score to give while the evaluator is paused, or None if it may run."""
        times = self._times.get(definition.version)
        if times and len(times) >= _MAX_TIMEOUTS and time.monotonic() - times[-1] < _PAUSE_S:
            return unknown_score(
                definition, f"Not run: it timed out {_MAX_TIMEOUTS} times, and is paused for {_PAUSE_S} s."
            )
        return None

    def record_timeout(self, definition: Definition) -> Score:
        """Count a timeout, and give its score."""
        now = time.monotonic()
        since = now - _PAUSE_S - _MAX_TIMEOUTS * definition.timeout_s
        self._times[definition.version] = [*(at for at in self._times.get(definition.version, ()) if at > since), now]
        return unknown_score(definition, f"Timed out after {definition.timeout_s:g} s.")


_timeouts = Timeouts()


def quick_score(definition: Definition, parsed: ParsedCall) -> Score:
    """The score of an evaluator that is not `slow`. Only a failure or an unknown has a reason. Never raises."""
    if paused := _timeouts.score_if_paused(definition):
        return paused
    try:
        met, found = _RULES[definition.type](definition, parsed)
    except TimeoutError:
        return _timeouts.record_timeout(definition)
    except Exception as error:
        return unknown_score(definition, f"Could not be checked: {error}")
    if met is None:
        return unknown_score(definition, found)
    if met != definition.negate:
        return Score(name=definition.name, version=definition.version, score=1.0, passed=True)
    return make_score(definition, float(met), found)


def non_empty(definition: Definition, parsed: ParsedCall) -> RuleResult:
    for part in parsed.answer.parts:
        if (part.text and not part.text.isspace()) if isinstance(part, Text) else not isinstance(part, Reasoning):
            return True, "The answer is not empty."
    return False, "The answer has no text and no tool call."


def not_truncated(definition: Definition, parsed: ParsedCall) -> RuleResult:
    if parsed.answer.stop == "length":
        return False, "The answer was cut off at the token limit."
    return True, "The answer was not cut off."


def not_refused(definition: Definition, parsed: ParsedCall) -> RuleResult:
    answer = parsed.answer
    if answer.stop == "filtered" or Refusal in map(type, answer.parts):
        return False, "The provider marked the answer as refused or filtered."
    text = answer.text
    found = _compile_refusal().match(text[:_OPENING_CHARS].lower().replace("’", "'"))
    if found and (found["declines"] or len(text) <= _LONGEST_PLAIN_REFUSAL):
        return False, f"Opens with a refusal: {text[: found.end()].strip()!r}."
    return True, "The answer is not a refusal."


@cache
def _compile_refusal() -> re.Pattern[str]:
    return re.compile(rf"[\s*]*+(?:(?:{_APOLOGY})\W*+){{0,3}}(?:(?P<declines>{_DECLINES})|{_WITHHOLDS})")


def contains(definition: Definition, parsed: ParsedCall) -> RuleResult:
    text = _comparable(read_answer_text(parsed.answer), definition)
    found = [term for term in definition.terms if _comparable(term, definition) in text]
    missing = [term for term in definition.terms if term not in found]
    # A negated list is a list of banned terms, where one is enough to fail.
    if found and (definition.any or definition.negate or not missing):
        return True, f"Contains {', '.join(map(repr, found))}."
    return False, f"Does not contain {', '.join(map(repr, missing))}."


def matches(definition: Definition, parsed: ParsedCall) -> RuleResult:
    import regex

    if found := regex.search(definition.pattern, read_answer_text(parsed.answer), timeout=definition.timeout_s):
        return True, f"Matches {definition.pattern} at character {found.start():,}."
    return False, f"Does not match {definition.pattern}"


def max_length(definition: Definition, parsed: ParsedCall) -> RuleResult:
    text, usage = read_answer_text(parsed.answer), parsed.record.usage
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


def no_pii(definition: Definition, parsed: ParsedCall) -> RuleResult:
    from playhead.evaluators.pii import find_pii

    texts = [unescape_json(parsed.answer.text), *read_arguments(parsed.answer)]
    if kinds := find_pii("\n".join(texts), definition.kinds, timeout_s=definition.timeout_s):
        return False, f"Holds personal data: {', '.join(kinds)}."
    return True, "No personal data was found."


def _comparable(text: str, definition: Definition) -> str:
    return normalize("NFC", text if definition.case_sensitive else text.casefold())


def json_schema(definition: Definition, parsed: ParsedCall) -> RuleResult:
    text = parsed.answer.text.strip()
    if not text and _tool_calls(parsed.answer.parts):
        return None, "The answer only calls tools."
    if text.startswith("```"):
        return False, "Not JSON: it is inside a code fence."
    try:
        value = msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        found = parse_decode_error(error)
        place = "" if found.byte is None else f" (byte {found.byte})"
        return False, f"Not JSON: {found.text}{place}."
    schema = _requested_schema(parsed.conversation) if definition.schema is None else definition.schema
    if fault := _find_schema_fault(value, schema, definition):
        return False, f"Does not fit the schema {fault}."
    return True, "The answer is valid JSON."


def json_fields(definition: Definition, parsed: ParsedCall) -> RuleResult:
    text = parsed.answer.text.strip()
    if text.startswith("```"):
        text = text.partition("\n")[2].removesuffix("```")
    values = [_decode(text), *(call.arguments for call in _tool_calls(parsed.answer.parts))]
    documents, fields = [each for each in values if isinstance(each, dict | list)], definition.fields or {}
    if not documents:
        return False, "The answer is not JSON, and calls no tool with JSON arguments."
    for document in documents:
        if all(_is_value(_follow(document, path), wanted) for path, wanted in fields.items()):
            return True, f"Has {', '.join(f'{path} = {wanted}' for path, wanted in fields.items())}."
    for path, wanted in fields.items():
        found = [value for each in documents if (value := _follow(each, path)) is not _ABSENT]
        if not found:
            return False, f"Has no field {path}."
        if not any(_is_value(value, wanted) for value in found):
            return False, f"Its {path} is {dump(found[0]).decode()}, not {wanted}."
    return False, "No one tool call has all the fields."


def _decode(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return _ABSENT


def _follow(value: Any, path: str) -> Any:
    """The value at a path such as `items.0.price` or `items[0].price`."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for key in re.findall(r"[^.\[\]]+", path.removeprefix("$.")):
        if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            value = as_object(value).get(key, _ABSENT)
    return value


def _is_value(value: Any, wanted: Any) -> bool:
    """A wanted string also stands for the JSON that it spells, since a check is typed without quotes."""
    readings = [wanted, _decode(wanted)] if isinstance(wanted, str) else [wanted]
    return value is not _ABSENT and identity(value) in map(identity, readings)


def tool_call(definition: Definition, parsed: ParsedCall) -> RuleResult:
    made = _tool_calls(parsed.answer.parts)
    calls = [call for call in made if definition.tool in (None, call.name)]
    if not calls:
        others = ", ".join(dict.fromkeys(call.name for call in made))
        return False, f"Calls {others}, not {definition.tool}." if others else "Calls no tool."
    fitting = [call for call in calls if not definition.arguments or includes(call.arguments, definition.arguments)]
    if not fitting:
        return False, f"Calls {calls[0].name}, but not with {dump(definition.arguments).decode()}."
    # A forbidden call counts even if it is malformed.
    if not definition.negate and (fault := next(_find_call_faults(fitting, parsed.conversation, definition), None)):
        return False, fault
    return True, f"Calls {fitting[0].name}."


def no_repeated_tool_call(definition: Definition, parsed: ParsedCall) -> RuleResult:
    if calls := _tool_calls(parsed.answer.parts):
        earlier = _tool_calls(_parts_of_this_turn(parsed.conversation))
        counts = Counter((call.name, identity(call.arguments)) for call in earlier + calls)
        for call in calls:
            if (times := counts[call.name, identity(call.arguments)]) > definition.max_repeats + 1:
                return False, f"Calls {call.name} with the same arguments {times} times since the user last spoke."
        if uses_stored_history(parsed.conversation) and not parsed.conversation.last_question:
            return None, "The earlier calls of this turn are kept by the provider, and are not in the request."
    return True, "No tool call is repeated."


def _tool_calls(parts: Iterable[Part]) -> list[ToolCall]:
    return [part for part in parts if isinstance(part, ToolCall)]


def _parts_of_this_turn(conversation: Conversation) -> Iterator[Part]:
    for message in reversed(conversation.messages):
        if message.is_from_user:
            return
        yield from message.parts


def _find_call_faults(calls: list[ToolCall], conversation: Conversation, definition: Definition) -> Iterator[str]:
    offered = {tool.name: tool for tool in conversation.tools}
    # Any other kind of tool may bring names of its own, or take plain text.
    only_functions = all(tool.native is None for tool in conversation.tools)
    for call in calls:
        tool = offered.get(call.name)
        if tool is None and offered and only_functions:
            yield f"Calls {call.name}, which the request did not offer."
        elif isinstance(call.arguments, str) and (only_functions or (tool and tool.native is None)):
            yield f"The arguments of {call.name} are not a JSON object."
        elif tool and (fault := _find_schema_fault(call.arguments, tool.parameters, definition)):
            yield f"The arguments of {call.name} do not fit its schema {fault}."


def _requested_schema(conversation: Conversation) -> Any:
    for place in _SCHEMA_PLACES:
        found: Any = conversation.params
        for key in place:
            found = as_object(found).get(key)
        if found:
            return parse(found) if isinstance(found, str) else found
    return None


def _find_schema_fault(value: Any, schema: Any, definition: Definition) -> str | None:
    if not schema:
        return None
    from playhead.evaluators.json_schema import first_fault

    return first_fault(value, schema, definition.timeout_s)


_RULES: dict[str, Callable[[Definition, ParsedCall], RuleResult]] = {
    "non_empty": non_empty,
    "not_truncated": not_truncated,
    "not_refused": not_refused,
    "contains": contains,
    "regex": matches,
    "max_length": max_length,
    "no_pii": no_pii,
    "json": json_fields,
    "json_schema": json_schema,
    "tool_call": tool_call,
    "no_repeated_tool_call": no_repeated_tool_call,
}
