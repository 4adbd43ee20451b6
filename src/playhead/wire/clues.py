"""What a call shows of its place in a thread, as digests. Only the end of a history is read, and its opening."""

import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from zlib import crc32

import msgspec

from playhead.conversation import Message, Part, Text, ToolCall, ToolResult, text_of
from playhead.exchange import Exchange
from playhead.wire.inline_reasoning import split_inline_reasoning
from playhead.wire.parse import ParsedCall
from playhead.wire.provenance import read_previous_id

_UNIQUE_ID = 16
"""A shorter id, such as `call_0`, may be a counter that every run starts again."""
_COUNTER = re.compile(r"[a-z_.:-]*+\d{0,4}").fullmatch
_DISTINCTIVE = 40
_SHORTEST_TASK = 10
_MAX_CALLS = 32
_TRAIL = 12
_SHORT = 200
_HANDOFF = re.compile(r"transfer_?(to|back)|hand_?(off|over)", re.IGNORECASE).match
_VERDICT = re.compile(r"\s*(\{|```json|((un)?safe|yes|no|ok|allow|pass|block|true|false)(ed)?\W*(\n|$))", re.I).match
_CALL_ID = re.compile(r"""call_id\\?["']: ?\\?["']([\w-]{16,})|\b((?:call|toolu)_[\w-]{11,})""")
_SPEAKER = re.compile(r"^(?:\d+\. )?(?:(assistant|ai)|user|human|tool|system): |^</", re.IGNORECASE | re.MULTILINE)
_WRAPPED = re.compile(r'"|\{\s*"\w+":\s*"').match
_OPENER = re.compile(r"[:>\n]\s*")
_LEAD_IN = re.compile(r"[^:>\n]{0,80}[:>\n]").match
_SUMMARY_FOLLOWS = re.compile(r"ummar[^:>\n]{0,80}[:>\n]").search
_LATER_ATTEMPT = re.compile(r"attempt=(?!1\b)").search
_encode = msgspec.json.Encoder(order="sorted").encode
_pack = msgspec.json.Encoder().encode


class Reference(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An earlier answer that a request names or holds."""

    digest: int
    is_id: bool = True
    behind: int = 0
    """How many messages of the trail it takes to reach back to that answer, or 0 if it is not among them."""
    call_ids: int = 0
    is_distinctive: bool = False


class Clues(msgspec.Struct, array_like=True, gc=False):
    """What linking knows of a call. A digest is 0 where there is nothing to digest, and times are in microseconds."""

    start: int
    end: int
    is_replay: bool = False
    failed: bool = False
    request_id: int = 0
    response_id: int = 0
    user: int = 0
    session: int = 0
    trace: int = 0
    request: str = ""
    system: int = 0
    tools: int = 0
    is_resent: bool = False
    """The SDK says that this is not its first attempt."""
    opens: bool = False
    """No earlier answer is in the request, and none is named."""
    question: int = 0
    """The user's last message, unless tools have answered since."""
    added: int = 0
    """The messages after the last answer."""
    trail: tuple[int, ...] = ()
    """A checksum of each of the last messages, where there are no ids to go by."""
    conversation: int = 0
    references: tuple[Reference, ...] = ()
    """The best evidence first."""
    results: tuple[tuple[int, str, bool], ...] = ()
    """Each new tool result, with its call's id or name, and whether it is too long to match by chance."""
    quotes: tuple[int, ...] = ()
    """The passages of the request that may be a summariser's answer."""
    answers: tuple[int, ...] = ()
    """The answer, in each form in which a later request may hold it."""
    call_ids: int = 0
    tasks: tuple[tuple[int, str], ...] = ()
    """Each argument that may be a sub-agent's task, with its call's id or name."""
    calls_tools: bool = False
    hands_off: int = 0
    """The question that the answer passes to another agent."""
    is_verdict: bool = False
    """The answer has the form of a guardrail's."""
    names_summary: bool = False
    """The request speaks of a summary, as a summariser's does."""
    wording: int = 0
    """The system prompt without its digits, so that a clock in it makes no difference."""


def digest(text: str | bytes) -> int:
    """A digest of 56 bits that ignores white space, which frameworks trim and JSON writers add."""
    data = (text.encode(errors="replace") if isinstance(text, str) else text).translate(None, b" \n\r\t")
    return int.from_bytes(sha256(data).digest()[:7]) if data else 0


_digest_label = lru_cache(maxsize=1024)(digest)


def read_clues(call: ParsedCall, exchange: Exchange | None = None) -> Clues:
    """The clues in a call. Its exchange adds what only the headers tell."""
    conversation, answer, record = call
    start = exchange.started_us if exchange else round(record.created_at.timestamp() * 1e6)
    clues = Clues(start, start + int((record.timing.latency_ms or 0) * 1000), record.kind != "call")
    if answer.id:
        clues.response_id = digest(answer.id)
    if record.request_id and record.request_id != answer.id:
        clues.request_id = digest(record.request_id)
    if record.kind == "internal" or record.api.endswith("embeddings"):
        return clues
    clues.failed, clues.request = record.outcome != "ok", record.prompt.hash[-12:]
    if record.user:
        clues.user = _digest_label(record.user)
    if record.session:
        clues.session = _digest_label(record.session)
    if record.trace_id:
        clues.trace = _digest_label(record.trace_id)
    if conversation.tools:
        clues.tools = crc32(" ".join([tool.name for tool in conversation.tools]).encode())
    if exchange:
        for name, value in exchange.request_headers:
            if (name == "x-stainless-retry-count" and value != "0") or (
                name == "amz-sdk-request" and _LATER_ATTEMPT(value)
            ):
                clues.is_resent = True
    _read_request(clues, call, _read_answer(clues, call))
    return clues


def _read_answer(clues: Clues, call: ParsedCall) -> bool:
    """Note the answer, and return whether it has an id of its own by which a later request will hold it."""
    parts = call.answer.parts
    if not (calls := _list_calls(parts)):
        if found := digest(text := text_of(parts)):
            clues.answers = (found,)
            clues.is_verdict = not clues.tools and len(text) < 2000 and _VERDICT(text) is not None
        return False
    clues.calls_tools, clues.call_ids = True, _checksum_ids(calls)
    for each in calls:
        if id := _get_unique_id(each):
            clues.answers += (digest(id),)
        for task in _list_tasks(each):
            clues.tasks += ((digest(task), each.id or each.name),)
        if _HANDOFF(each.name):
            clues.hands_off = digest(call.conversation.last_question) or 1
    if not (has_id := bool(clues.answers)):
        clues.answers = (_digest_calls(calls),)
    if len(calls) == 1 and calls[0].name.startswith(("final", "respond", "submit")):
        clues.answers += (digest(_pack(calls[0].arguments)),)
    return has_id


def _list_tasks(call: ToolCall) -> Sequence[str | bytes]:
    values = call.arguments.values() if isinstance(call.arguments, dict) else [call.arguments]
    tasks: list[str] = []
    for each in values:
        if type(each) is str and len(each) >= _SHORTEST_TASK and (" " in each or not each.isascii()) and len(tasks) < 4:
            tasks.append(each)
    return [*tasks, _pack(call.arguments)] if tasks and len(values) > 1 else tasks


def _read_request(clues: Clues, call: ParsedCall, has_id: bool) -> None:
    messages, params = call.conversation.messages, call.conversation.params
    first, last = 0, len(messages) - 1
    while first <= last and messages[first].role == "system":
        text = text_of(messages[first].parts)
        clues.system, clues.wording, names_summary = _read_system(text, clues.system, clues.wording)
        clues.names_summary |= names_summary
        if first or (names_summary and _SUMMARY_FOLLOWS(text)):
            clues.quotes += _find_quotes(text)
        first += 1
    while last >= first and messages[last].role != "assistant":
        last -= 1
    references = []
    if params:
        if id := read_previous_id(params):
            references.append(Reference(digest(id)))
        if held := params.get("conversation"):
            clues.conversation = digest(f"conversation {held.get('id') if isinstance(held, dict) else held}")
    added = messages[last + 1 :]
    if question := _read_added(clues, added) if added else call.conversation.last_question:
        clues.question = digest(question)
    names_summary = "ummar" in question
    clues.added = crc32(_pack(added))
    if last >= first:
        start = last - _TRAIL if last - _TRAIL > first else first
        recent = [each for each in messages[start:] if each.role != "system"]
        _add_references(references, recent)
        if not (has_id and references and references[0].is_id):
            clues.trail = tuple(map(crc32, map(_pack, recent)))
        clues.quotes += _find_quotes(text_of(messages[first].parts))
        if first < last and ((second := messages[first + 1]).role == "user" or "ummar" in text_of(second.parts)):
            clues.quotes += _find_quotes(second.text)
    else:
        clues.opens = not references
        clues.trail = tuple(map(crc32, map(_pack, added)))
        if len(question) > _DISTINCTIVE:
            references += _read_transcript(question)
        if len(added) > 1:
            clues.quotes += _find_quotes(added[0].text)
        elif len(question) >= _DISTINCTIVE and not names_summary and _LEAD_IN(question):
            clues.quotes += _find_quotes(question)
    if names_summary:
        clues.quotes += _find_quotes(question)
    if references:
        clues.references = tuple(references)


@lru_cache(maxsize=64)
def _read_system(text: str, system: int, wording: int) -> tuple[int, int, bool]:
    """Both checksums with one more system prompt, and whether it speaks of a summary."""
    data = text.encode()
    return crc32(data, system), crc32(data.translate(None, b"0123456789"), wording), "ummar" in text


def _read_added(clues: Clues, added: Sequence[Message]) -> str:
    """Note the tools' results, and return the question if there are none."""
    question, results = "", []
    for message in added:
        for part in message.parts:
            if type(part) is ToolResult:
                text = _unwrap(text_of(part.parts))
                results.append((digest(text), part.call_id or part.name or "", len(text) >= 2 * _SHORTEST_TASK))
        if message.role == "user":
            question = text_of(message.parts) or question
    if "ummar" in question:
        clues.names_summary = True
    if not results:
        return question
    clues.results = tuple(results[-_MAX_CALLS:])
    return ""


def _unwrap(result: str) -> str:
    """The text of a result that was sent as a JSON string, or as an object that holds nothing else."""
    if _WRAPPED(result) and result.endswith(('"', '"}')):
        try:
            value = msgspec.json.decode(result)
        except (ValueError, RecursionError):
            return result
        if isinstance(value, str):
            return value
        if len(value) == 1 and value.keys() <= {"result", "output", "content", "response", "return_value"}:
            return str(*value.values())
    return result


def _add_references(references: list[Reference], recent: Sequence[Message]) -> None:
    """Add the last answer of a history. Those before it count too if the application may have written that one."""
    behind = 0
    for message in reversed(recent):
        behind += 1
        if message.role != "assistant":
            continue
        if calls := _list_calls(parts := message.parts):
            if id := _get_unique_id(calls[-1]):
                references.append(Reference(digest(id), True, behind))
            references.append(Reference(_digest_calls(calls), False, behind, _checksum_ids(calls)))
            if not _HANDOFF(calls[-1].name):
                return
        elif text := text_of(parts):
            references.append(Reference(digest(text), False, behind, 0, len(text) >= _DISTINCTIVE))
            if len(parts) > 1 and isinstance(end := parts[-1], Text) and end.text != text:
                references.append(Reference(digest(end.text), False, 0, 0, len(end.text) >= _DISTINCTIVE))
            if (split := split_inline_reasoning(parts, None)) is not parts and (said := text_of(split)):
                references.append(Reference(digest(said), False, behind, 0, len(said) >= _DISTINCTIVE))
            references += _read_transcript(text)
            if behind > 1:
                return


def _read_transcript(text: str) -> list[Reference]:
    """The last answer in a history that was written out as text, as hand-offs and summarisers do."""
    if "_" not in text and ":" not in text:
        return []
    found: list[tuple[int, Reference]] = []
    if "call_" in text or "toolu_" in text:
        found += [(id.start(), Reference(digest(id[1] or id[2]))) for id in list(_CALL_ID.finditer(text))[-1:]]
    if "ssistant: " in text or "AI: " in text:
        turns = list(_SPEAKER.finditer(text))
        for turn, end in reversed(list(zip(turns, [*[each.start() for each in turns[1:]], len(text)], strict=False))):
            if turn[1] and len(said := text[turn.end() : end]) >= 2 * _SHORTEST_TASK:
                found.append((turn.start(), Reference(digest(said), False, 0, 0, True)))
                break
    return [reference for _, reference in sorted(found, key=lambda each: -each[0])] if found else []


def _find_quotes(text: str) -> tuple[int, ...]:
    return _guess_quotes(text) if _DISTINCTIVE <= len(text) <= 100_000 else ()


@lru_cache(maxsize=128)
def _guess_quotes(text: str) -> tuple[int, ...]:
    """Digests of what is left of a text without the words that may introduce a summary, and those that may follow."""
    if ":" not in text and ">" not in text and "\n" not in text and "<" not in text:
        return (digest(text),)
    lead = max(text.find("ummar"), 0)
    starts = {0, *[each.end() for each in list(_OPENER.finditer(text, lead, lead + _SHORT))[:3]]}
    ends = {len(text), text.rfind("</"), text.rfind("\n\n")}
    if lead:
        ends.add(text.find("\n\n", max(starts)))
    return tuple({digest(text[start:end]) for start in starts for end in ends if end - start >= _DISTINCTIVE})


def _list_calls(parts: Sequence[Part]) -> Sequence[ToolCall]:
    if len(parts) == 1:
        return (part,) if type(part := parts[0]) is ToolCall else ()
    return [part for part in parts if type(part) is ToolCall][-_MAX_CALLS:]


def _get_unique_id(call: ToolCall) -> str | None:
    """A tool call's id, unless it is only a name and a count, as in `functions.search:0`."""
    id = call.id or ""
    return id if len(id.replace(call.name, "", 1)) >= _UNIQUE_ID and not _COUNTER(id) else None


def _digest_calls(calls: Sequence[ToolCall]) -> int:
    return digest(_encode([(each.name, each.arguments or None) for each in calls]))


def _checksum_ids(calls: Sequence[ToolCall]) -> int:
    checksum = 0
    for each in calls:
        checksum = crc32((each.id or "").encode(), checksum)
    return checksum
