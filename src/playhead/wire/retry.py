"""Which failures may pass, how long a provider asks its callers to wait, and when Playhead tries a call again."""

import contextlib
import random
import re
from collections.abc import Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from playhead.conversation import ApiError
from playhead.exchange import Exchange, Headers, header
from playhead.record import Record
from playhead.wire.json_values import as_object, as_text, objects
from playhead.wire.parse import ParsedCall

LONGEST_WAIT_S = 31 * 86_400
"""A provider that names a longer wait is taken to have named none."""
LONGEST_PAUSE_S = 60
"""A call is not tried again if its provider asks for a longer wait."""

_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(?:invalid|unknown|no such|not a valid)[ _]model\b"
    r"|\bmodel(?: \S+)? (?:is |was |does )?not (?:found|exist)|model identifier is invalid",
    re.IGNORECASE,
)
_NOT_ABOUT_FORM = re.compile(
    r"tool_use_failed|json_validate_failed|content_?(?:filter|policy)|invalid_prompt|data_inspection"
)
_UNSUPPORTED = re.compile(
    r"unsupported|(?:not|n't) (?:be )?support|not (?:permitted|enabled)|extra_forbidden|cannot both|is deprecated"
    r"|(?:unknown|unrecognized)[ _](?:parameter|name|variant|field|request argument)"
    r"|must be at the beginning|must alternate|must be passed back|unexpected role|tool call id was|is too large",
    re.IGNORECASE,
)


def is_invalid_request(status: int, error: ApiError) -> bool:
    """Whether a provider refused a request's form, rather than its subject or what the model then wrote."""
    return status in (400, 422) and not _NOT_ABOUT_FORM.search((error.code or "").lower())


def is_unsupported(error: ApiError | None) -> bool:
    """Whether an error says that this model or host lacks something that another may have."""
    return error is not None and bool(_UNSUPPORTED.search(f"{error.code} {error.message}"))


def is_outage(record: Record) -> bool:
    """Whether a call failed in a way that may pass: a rate limit, a server error, no answer or a broken stream."""
    return record.retry_class not in (None, "do_not_retry") or (record.status or 0) >= 500


def is_rate_limit(record: Record) -> bool:
    return record.retry_class == "retry_with_backoff"


def is_unknown_model(record: Record) -> bool:
    """Whether the provider may have no such model. Some hosts say so with a 400 in place of a 404."""
    said = f"{record.error_code} {record.error_message}"
    return record.status == 404 or (record.outcome == "error" and bool(_UNKNOWN_MODEL.search(said)))


def parse_retry_after(headers: Headers, error: ApiError | None, received_at: float) -> float | None:
    """The most exact wait that a reply names, in seconds. `received_at` is the reply's Unix time."""
    waits = _list_waits(headers, error, received_at)
    return next((round(wait, 3) for wait in waits if 0 <= wait <= LONGEST_WAIT_S), None)


def _list_waits(headers: Headers, error: ApiError | None, received_at: float) -> Iterator[float]:
    retry_after = header(headers, "retry-after") or ""
    with contextlib.suppress(ValueError):
        yield float(header(headers, "retry-after-ms") or "") / 1000
    with contextlib.suppress(ValueError):
        yield float(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        until = parsedate_to_datetime(retry_after)
        yield max(until.replace(tzinfo=until.tzinfo or UTC).timestamp() - received_at, 0.0)
    # Google gives its wait in the error's body.
    for detail in objects(as_object(error and error.value).get("details")):
        with contextlib.suppress(ValueError):
            yield float(as_text(detail.get("retryDelay")).removesuffix("s"))


def read_retry_after(exchange: Exchange, parsed: ParsedCall) -> float | None:
    """The wait that a recorded reply names, in seconds."""
    received_at = (exchange.started_us + (exchange.latency_us or 0)) / 1e6
    return parse_retry_after(exchange.response_headers, parsed.answer.error, received_at)


class RetryPolicy(NamedTuple):
    """Retries a call after a rate limit or an outage, with exponential backoff, and never sooner than it is asked."""

    retries: int = 5
    rate_limit_retries: int = 5
    first_pause_s: float = 0.25
    shortest_pause_s: float = 0

    def choose_pause(self, exchange: Exchange, parsed: ParsedCall, retried: int) -> float | None:
        """The seconds to wait before the next try of a failed call, or None to give up."""
        record, asked_s = parsed.record, read_retry_after(exchange, parsed) or 0
        retries = self.rate_limit_retries if is_rate_limit(record) else self.retries
        if not is_outage(record) or retried >= retries or asked_s > LONGEST_PAUSE_S:
            return None
        backoff_s = self.first_pause_s * 2.0**retried * random.uniform(0.5, 1)
        return min(max(backoff_s, asked_s, self.shortest_pause_s), LONGEST_PAUSE_S)
