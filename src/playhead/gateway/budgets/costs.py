"""What a budget counts for a call: its recorded cost or, where no record has that, a high estimate."""

import re
import time
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import unquote

from playhead.conversation import ExtraUsage
from playhead.exchange import Exchange
from playhead.pricing.book import PriceBook, PriceQuery
from playhead.pricing.cost import estimate_input, price_call
from playhead.record import Record
from playhead.wire.parse import ParsedCall

_NOTHING = Decimal(0)
_UNKNOWN_RATES = {"input": Decimal(25), "output": Decimal(200)}
"""US dollars per million tokens, above those of nearly every model on sale."""
UNMEASURED_CALL = Decimal("0.25")
_UNMEASURED_JOB = Decimal(5)
_BACKGROUND_OUTPUT_TOKENS = 32_000

_FREE_PATH = re.compile(
    r"(?:/(?:count_tokens|input_tokens|tokenize|detokenize|apply-template|moderations|cancel|pause|oauth/token)"
    r"|:(?:count\w*Tokens|computeTokens|cancel|fetchPredictOperation)"
    r"|/(?:files|uploads(?:/[^/]+/(?:parts|complete))?|conversations(?:/[^/]+(?:/items)?)?)"
    r"|/(?:assistants|threads|chat/completions|vector_stores)/[^/]+(?<!/runs)|/threads/[^/]+/messages(?:/[^/]+)?"
    r"|/assistants|/threads|/organizations?/.*)/?$"
)
_JOB_PATH = re.compile(
    r"(?:/(?:batches|fine_tuning/jobs|tunedModels|tuningJobs|batchPredictionJobs|videos(?:/.*)?|runs)"
    r"|:(?:batchGenerateContent|asyncBatchEmbedContent|predictLongRunning))/?$"
)
_RESULT_PATH = re.compile(r"/(?:responses|interactions)/([^/]+)(?:/cancel)?/?$")
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")
# Bodies are searched, not parsed, since they may be forms or streams. A quote inside a JSON string is escaped.
_MODEL = re.compile(rb'"model"\s*:\s*"([^"\\]{1,200})"|name="model"\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,200})')
_USER = re.compile(rb'"user"\s*:\s*"([^"\\]{1,256})"|name="user"\r\n(?:[^\r\n]+\r\n){0,4}\r\n([^\r\n]{1,256})')
_ID = re.compile(rb'"id"\s*:\s*"([\w-]{1,200})"')
_BACKGROUND = re.compile(rb'"background"\s*:\s*true')
_STREAM = re.compile(rb'"stream"\s*:\s*true')
_FINISHED = re.compile(rb'"status"\s*:\s*"(?:completed|incomplete|failed|cancelled)"')
_UNFINISHED = re.compile(rb'"status"\s*:\s*"(?:queued|in_progress)"')
_COPIES, _OUTPUT_LIMIT, _INPUT, _OUTPUT, _THOUGHT = [
    re.compile(rb'"(?:%b)"\s*:\s*(\d{1,9})\b' % names)
    for names in (
        b"n|sampleCount",
        b"max_output_tokens",
        b"prompt_tokens|input_tokens|total_input_tokens|promptTokenCount",
        b"completion_tokens|output_tokens|total_output_tokens|candidatesTokenCount",
        b"total_thought_tokens|thoughtsTokenCount",
    )
]


class Amount(NamedTuple):
    """`recorded` is in the call's record, and `estimated` in none. `job` names a background call."""

    recorded: Decimal = _NOTHING
    estimated: Decimal = _NOTHING
    job: str = ""
    unpriced: bool = False


class RelayedRequest(NamedTuple):
    """A request to an endpoint whose calls are not recorded."""

    method: str
    provider: str
    base_url: str
    path: str
    body: bytes = b""

    @property
    def endpoint(self) -> str:
        return unquote(self.path.partition("?")[0])

    @property
    def may_cost(self) -> bool:
        """An endpoint is taken to cost money unless it is known to be free."""
        return self.method == "POST" and not _FREE_PATH.search(self.endpoint)

    @property
    def starts_job(self) -> bool:
        return bool(_JOB_PATH.search(self.endpoint))

    @property
    def job(self) -> str | None:
        """The background call whose result it asks for."""
        found = _RESULT_PATH.search(self.endpoint)
        return found[1] if found and not self.may_cost else None

    @property
    def model(self) -> str | None:
        in_path = _MODEL_IN_PATH.search(self.endpoint)
        return in_path[1] if in_path else _first(_MODEL, self.body)

    @property
    def is_stream(self) -> bool:
        return bool(_STREAM.search(self.body))

    @property
    def user(self) -> str | None:
        return _first(_USER, self.body)


def cost_of_exchange(book: PriceBook, exchange: Exchange, reading: ParsedCall) -> Amount:
    record = reading.record
    usage, cost = price_call(book, exchange, reading)
    succeeded = 200 <= (exchange.status or 0) < 300
    background = succeeded and _BACKGROUND.search(exchange.request) and not _has_result(exchange.response)
    if cost.usd is not None and not background:
        return Amount(cost.usd)
    # A provider charges for a request that it has read, even if nobody waits for the answer.
    unawaited = not exchange.status and (exchange.ending == "abandoned" or record.error_code == "upstream_timeout")
    served = succeeded and (record.outcome != "error" or usage.output_tokens)
    if not (served or unawaited):
        return Amount()
    sent, written, job = usage.input_tokens or estimate_input(reading.conversation), usage.output_tokens or 0, ""
    if background:
        written = _most(_OUTPUT_LIMIT, exchange.request) or _BACKGROUND_OUTPUT_TOKENS
        job = _first(_ID, exchange.response) or ""
    models = reading.answer.model, reading.conversation.model
    amount = _at_price(book, exchange.provider, exchange.base_url, models, sent, written)
    extras = (
        [] if cost.usd is not None else [_estimate_extra(book, exchange, each) for each in reading.answer.extra_usage]
    )
    return amount._replace(estimated=sum(extras, amount.estimated), recorded=cost.usd or _NOTHING, job=job)


def _estimate_extra(book: PriceBook, exchange: Exchange, extra: ExtraUsage) -> Decimal:
    if extra.usage is None:
        return _NOTHING if extra.is_billed_apart else UNMEASURED_CALL
    sent, written = extra.usage.input_tokens or 0, extra.usage.output_tokens or 0
    return _at_price(book, exchange.provider, exchange.base_url, (extra.model,), sent, written).estimated


def cost_of_record(book: PriceBook, record: Record) -> Amount:
    """The cost of a call that was made elsewhere and reported."""
    if record.cost.usd is not None:
        return Amount(record.cost.usd)
    return _at_price(book, "", "", (), record.usage.input_tokens or 0, record.usage.output_tokens or 0)


def cost_of_relayed(book: PriceBook, request: RelayedRequest, status: int | None, reply: bytes) -> Amount:
    """`status` is None if the caller left before there was one."""
    if status is not None and not 200 <= status < 300:
        return Amount()
    background = _BACKGROUND.search(request.body) and not _has_result(reply)
    if background or request.starts_job:
        return Amount(estimated=_UNMEASURED_JOB, job=_first(_ID, reply) or "")
    if measured := _by_usage(book, request, reply):
        return measured
    if "embed" in request.endpoint.lower():
        return _at_price(book, request.provider, request.base_url, (request.model,), len(request.body) // 3, 0)
    rates = _rates(book, request.provider, request.base_url, (request.model,), 0)
    if rates and not any(rates.values()):
        return Amount()
    return Amount(estimated=UNMEASURED_CALL * (_most(_COPIES, request.body) or 1))


def cost_of_result(book: PriceBook, request: RelayedRequest, reply: bytes) -> Amount | None:
    """What a background call cost, if this reply has its result."""
    return _by_usage(book, request, reply) if _has_result(reply) else None


def _has_result(reply: bytes) -> bool:
    """Whether the last word of a reply or a stream on its status is that the work is over."""
    last_unfinished = max((found.end() for found in _UNFINISHED.finditer(reply)), default=0)
    return bool(_FINISHED.search(reply, last_unfinished) and _most(_INPUT, reply))


def _by_usage(book: PriceBook, request: RelayedRequest, reply: bytes) -> Amount | None:
    sent, written = _most(_INPUT, reply), _most(_OUTPUT, reply) + _most(_THOUGHT, reply)
    if not (sent or written):
        return None
    models = _first(_MODEL, reply), request.model
    medium = next((each for each in ("image", "audio") if f"/{each}" in request.endpoint), None)
    return _at_price(book, request.provider, request.base_url, models, sent, written, medium)


def _at_price(
    book: PriceBook,
    provider: str,
    base_url: str,
    models: tuple[str | None, ...],
    sent: int,
    written: int,
    medium: str | None = None,
) -> Amount:
    """These tokens with nothing cached. A rate that is unknown is taken to be the highest that is likely."""
    rates, usd, unpriced = _rates(book, provider, base_url, models, sent), _NOTHING, False
    for kind, tokens in (("input", sent), ("output", written)):
        rate = rates.get(f"{kind}_{medium}", rates.get(kind))
        if rate is None and tokens:
            own = [Decimal(each.rates.get(kind, 0)) for each in book.prices if each.origin == "settings"]
            rate, unpriced = max([_UNKNOWN_RATES[kind], *own]), True
        usd += (rate or 0) * tokens / Decimal(1_000_000)
    return Amount(estimated=usd, unpriced=unpriced)


def _rates(
    book: PriceBook, provider: str, base_url: str, models: tuple[str | None, ...], sent: int
) -> dict[str, Decimal]:
    row = book.terms_for(PriceQuery(provider, base_url, models, int(time.time()) // 60), sent).price_row
    return {kind: Decimal(rate) * Decimal(row.multiplier) for kind, rate in row.rates.items()} if row else {}


def _first(pattern: re.Pattern[bytes], body: bytes) -> str | None:
    found = pattern.search(body)
    return found[found.lastindex or 0].decode(errors="replace") if found else None


def _most(pattern: re.Pattern[bytes], body: bytes) -> int:
    return max(map(int, pattern.findall(body)), default=0)
