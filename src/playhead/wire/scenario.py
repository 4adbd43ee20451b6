"""Names the kind of traffic that a request belongs to, from its tool names and its system prompt's fixed part.

One request does not show what is fixed, so the first distinctive instruction stands for the prompt: the first sentence
outside data blocks that addresses the model, with dates, ids and numbers left out.

Limits: applications with the same tools and the same first instruction share a scenario, and rewording that instruction
starts a new one. A name written into it splits the scenario, unless words such as "talking to" lead to it. Unmarked
retrieved text splits it if it reads like an instruction and comes first, or if no instruction is recognised. They are
recognised best in English, and by their usual openings in nine other languages; elsewhere the first sentence is used.
The `x-playhead-scenario` header settles any such case.
"""

import hashlib
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

from playhead.conversation import Conversation
from playhead.record import Api
from playhead.text import normalize
from playhead.wire import APIS

_WINDOW = 6000
"""How many characters are read at each end of a prompt."""
_NAME_WORDS = 3

_DATA_NAME = (
    r"(?:context[eo]?|kontext|do[ck]s?|do[ck]ument[eo]?s?|sources?|passages?|results?|excerpts?|snippets?|chunks?"
    r"|articles?|knowledge|memory|memories|history|data|references?|profile|examples?|transcript|files?|info(?:rmation)?"
    r"|контекст|документы|上下文|资料|文档|コンテキスト|資料)"
)
_DATA_TAG = re.compile(rf"<(/?)((?:[a-z]+[_-]){{0,3}}{_DATA_NAME}(?:[_-]\w+)?)(?:\s[^<>]{{0,300}})?>", re.IGNORECASE)
_FENCED = re.compile(r'(```|""").*?\1', re.DOTALL)
_DATA_HEADING = re.compile(
    rf"[#*=\[ -]*+(?:\w+ ){{0,5}}{_DATA_NAME}(?: \w+){{0,2}}[*\]= -]*+(?:[:：]|$)|\[\d+\]", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|</?[\w-]+>|\s\|\s|, (?:and )?(?=you are )")
_INSTRUCTION_NAME = r"(?:your )?(?:role|task|job|system|instructions?|rules|guidelines|goal|persona)"
_INSTRUCTION_HEADING = re.compile(rf"\W*+{_INSTRUCTION_NAME}(?:[*\] ]*+[:：]\W*+|\W*+$)", re.IGNORECASE)
_LEAD = re.compile(rf"^[\W\d_]*+(?:{_INSTRUCTION_NAME}[* ]*+:\W*+)?", re.IGNORECASE)
_ROLE = re.compile(
    r"you(?: are|'re|’re) (?:(?:an?|the) |(?-i:[A-Z]))|your (?:task|job|role|goal|name) is|act as "
    r"|as an? .{0,40}, you|(?:tú )?eres |tu es |vous êtes |du bist |sie sind ein|você é |sei un|ты |вы[ —-]"
    r"|你是|您是|あなたは|당신은|너는",
    re.IGNORECASE,
)
_ORDER = re.compile(
    r"you (?:will be given|are (?:given|here|in charge)|(?!can|could|may|might|must|should|will|have|need|are|do)\w+) "
    r"|(?:(?:please|always|only|never) )?(?:"
    r"(?:answer|respond|reply|summari[sz]e|translate|classify|categori[sz]e|extract|write|rewrite|generate|review"
    r"|analy[sz]e|evaluate|grade|judge|convert|explain|identify|determine|decide|correct|draft)\b"
    r"|(?:given|based on|using|use|help|assist) (?:only )?(?:the )?(?:following|context|provided|documents|above|user)"
    r"|(?:respond[ea]|resume|traduce|répond(?:s|ez)|résume[sz]?|tradui(?:s|sez)|(?:be)?antworte|übersetze|fasse"
    r"|rispondi|отвечай(?:те)?|ответь(?:те)?|переведи(?:те)?)\b)|请|根据|.{0,80}ください",
    re.IGNORECASE,
)
_LOOSE_ORDER = re.compile(
    r"(?:your?|please|always|only|never|do|don't|be|keep|use|give|help|assist|speak|talk|tell|ask|make|provide|return"
    r"|output|create|suggest|recommend|find|check|fix|plan|rate|teach|guide|describe|focus|turn|handle|if|when)\b",
    re.IGNORECASE,
)
_ABOUT_THE_TASK = re.compile(
    r"^you |question|context|\buser|above|following|provided|document|pregunta|pergunta|frage|domanda"
    r"|вопрос|问题|質問|질문",
    re.IGNORECASE,
)
_VALUE_LINE = re.compile(
    r"[^:：]{1,30}[:：]\s*\S|(?:today|it is|the (?:current|date|time|user)|current)\b", re.IGNORECASE
)
_ASIDE = re.compile(
    r"you(?: are|'re) (?:now |currently )?(?:talking|speaking|chatting|helping|assisting) "
    r"|(?:answer|respond|reply) (?:concisely|briefly|politely|accurately|truthfully)\W*$",
    re.IGNORECASE,
)
_PERSON = re.compile(
    r"\b((?:talking|speaking|chatting) (?:to|with)|helping|assisting|user|customer|named)(?: [A-ZÀ-Þ][\w'-]*)+"
)
_TAIL = re.compile(r"[:：(（]|[,;] (?:and )?(?:today|the (?:current|date|time))\b| today is ", re.IGNORECASE)
_VOLATILE = re.compile(
    r"(?<![!-~])[!-~]*?[\d@/][!-~]*+|\"[^\"]*+\"|\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|january|february|march"
    r"|april|may|june|july|august|september|october|november|december|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec"
    r"|mon|tue|wed|thu|fri|sat|sun|[ap]m)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_GENERIC = re.compile(
    r"you|your|are|re|is|an?|the|and|to|as|of|for|be|please|always|very|helpful|friendly|useful|honest|harmless|polite"
    r"|respectful|concise|brief|smart|ai|assistant|chatbot|large|language|model|that|who|helps|people|find"
    r"|information|chatgpt|claude|trained|made|created|by|openai|anthropic|tú|eres|une?|um|asistente|útil|tu|es"
    r"|vous|êtes|utile|du|bist|ein|hilfreicher|assistent|você|é|assistente|sei|ты|полезный|помощник|ассистент"
    r"|你是一[个位名](?:有用的|有帮助的|乐于助人的)?(?:ai|智能)?助手|あなたは(?:親切な|役に立つ|優秀な)?(?:ai)?アシスタントです"
)


class _Rank(IntEnum):
    """How likely a sentence is to be the application's own. Where a data block ends can only be guessed."""

    NONE = 0
    TASK_AFTER_DATA = 1
    ROLE_AFTER_DATA = 2
    STATEMENT = 3
    ORDER = 4
    TASK = 5
    ROLE = 6


def fingerprint(api: Api, conversation: Conversation) -> str:
    """A short name, safe in a filter, that is the same in every API: `answer-questions-about-3f9a1c`."""
    if APIS[api].is_embedding:
        return "embeddings"
    system, tools = conversation.system, conversation.tools
    if len(system) > 2 * _WINDOW:
        system = f"{system[:_WINDOW]}\n{system[-_WINDOW:]}"
    return _make_name(system, tuple(sorted({tool.name for tool in tools})) if tools else ())


@lru_cache(maxsize=256)
def _make_name(system: str, tools: tuple[str, ...]) -> str:
    words = _find_fixed_words(system)
    digest = hashlib.sha256(ascii((words, tools)).encode()).hexdigest()[:6]
    distinctive = " ".join([word for word in words if not _GENERIC.fullmatch(word)])
    return f"{_slugify(distinctive) or _slugify(tools[0] if tools else '') or 'chat'}-{digest}"


def _slugify(text: str) -> str:
    letters = normalize("NFKD", text.lower()).encode("ascii", "ignore").decode()
    return "-".join([word[:16] for word in _WORD.findall(letters)[:_NAME_WORDS]])


def _find_fixed_words(system: str) -> list[str]:
    """The words of the sentence most likely to be the application's own, the earliest among equals."""
    best: list[str] = []
    best_rank, generic_line, data_line = _Rank.NONE, None, None
    for line, sentence, in_data in _split_sentences(system):
        rank = _rank(sentence, in_data or line == data_line)
        if rank <= best_rank:
            continue
        words = _WORD.findall(_VOLATILE.sub(" ", _PERSON.sub(r"\1", _TAIL.split(sentence, 1)[0])).lower())
        if all(map(_GENERIC.fullmatch, words)):
            if _ROLE.match(sentence):
                # A generic opener says nothing about the application, but shows where its instructions begin.
                best, best_rank, generic_line = [], _Rank.NONE, line
        elif rank > _Rank.STATEMENT and not best:
            # A prompt that opens with an instruction needs no more reading, whatever text was pasted in below.
            return words
        elif rank != _Rank.STATEMENT or generic_line in (None, line) or _LOOSE_ORDER.match(sentence):
            best, best_rank = words, rank
        else:
            # A line of plain statements below a lone "You are a helpful assistant." is taken for retrieved text.
            data_line = line
    return best


def _rank(sentence: str, in_data: bool) -> _Rank:
    if _ASIDE.match(sentence):
        return _Rank.NONE
    if _ROLE.match(sentence):
        return _Rank.ROLE_AFTER_DATA if in_data else _Rank.ROLE
    if _ORDER.match(sentence):
        if _ABOUT_THE_TASK.search(sentence):
            return _Rank.TASK_AFTER_DATA if in_data else _Rank.TASK
        return _Rank.NONE if in_data else _Rank.ORDER
    return _Rank.NONE if in_data or _VALUE_LINE.match(sentence) else _Rank.STATEMENT


def _split_sentences(system: str) -> Iterator[tuple[int, str, bool]]:
    """Each sentence outside tags and fences, with its line and whether it is under a heading such as `Context:`."""
    in_data = False
    for number, line in enumerate(_strip_tagged_data(_FENCED.sub("\n", system)).splitlines()):
        for sentence in _SENTENCE_END.split(line.strip()):
            text = _LEAD.sub("", sentence.strip())
            in_data = in_data and not _INSTRUCTION_HEADING.match(sentence)
            if _DATA_HEADING.match(sentence) and not (_ROLE.match(text) or _ORDER.match(text)):
                in_data = True
            elif text and not _INSTRUCTION_HEADING.fullmatch(sentence):
                yield number, text, in_data


def _strip_tagged_data(system: str) -> str:
    """Remove what stands between tags. A tag that never closes is only mentioned, as in "Use the <context> below"."""
    kept: list[str] = []
    position, opened = 0, {}
    for tag in _DATA_TAG.finditer(system):
        if not tag[1]:
            opened[tag[2]] = len(kept) + 1
        kept.append(system[position : tag.start()])
        position = tag.end()
        if tag[1] and tag[2] in opened:
            kept[opened.pop(tag[2]) :] = ["\n"]
    return "".join([*kept, system[position:]])
