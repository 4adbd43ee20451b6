"""The record: one model call as people and programs read it. All of it is derived from an `Exchange`."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec

from playhead.json_output import plain
from playhead.votes import Feedback

PENDING = "pending"
SCHEMA_VERSION = 1
FINISHES = {"end": "stop", "length": "length", "tool_calls": "tool_calls", "filtered": "content_filter"}
"""The common word for each way in which an answer stops."""
MAX_METADATA_KEY = 128
"""Bytes. With the longest value, it fits an entry in a PostgreSQL index."""

Api = Literal[
    "openai-chat",
    "openai-responses",
    "openai-embeddings",
    "anthropic-messages",
    "gemini",
    "gemini-interactions",
    "bedrock-converse",
    "bedrock-invoke",
    "vertex-anthropic",
]
Outcome = Literal["ok", "error", "interrupted", "cancelled"]
RetryClass = Literal["do_not_retry", "retry_with_backoff", "retry_if_idempotent"]
ReplayClass = Literal[
    "do_not_replay_fix_key_source",
    "do_not_replay_account_state",
    "replay_with_small_fixture_and_backoff",
    "replay_if_idempotent",
    "inspect_client_side_failure",
    "inspect_before_replay",
]
Capture = Literal["everything", "metadata", "nothing"]
"""How much of a call is kept, from the most to the least."""
Kind = Literal["call", "replay", "internal"]
"""Who asked: an application, a replay, or Playhead for its own work (a judge, an embedding)."""


class Prompt(msgspec.Struct, frozen=True, kw_only=True):
    """What was asked. `hash` covers the rendered messages; the rest is known only for registry prompts."""

    name: str | None = None
    version: str | None = None
    hash: str
    template_hash: str | None = None
    variables: dict[str, Any] | None = None


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """One try at one provider."""

    provider: str
    model: str | None = None
    status: int | None = None
    error_code: str | None = None
    latency_ms: float | None = None
    error_message: str | None = None
    """Why a target was passed over. The last attempt's message is the record's own."""


class Execution(msgspec.Struct, frozen=True, kw_only=True):
    """Where the call went, and with which parameters."""

    requested_model: str | None = None
    resolved_model: str | None = None
    served_model: str | None = None
    provider: str
    routing_reason: str = "direct"
    stream: bool = False
    params: dict[str, Any] = {}
    attempts: tuple[Attempt, ...] = ()
    route: str | None = None
    translated_from: Api | None = None
    """The caller's API, where the provider spoke another."""
    dropped: tuple[str, ...] = ()
    """What that translation could not carry over, and the parameters that were adapted to the model."""
    base_url: str = ""
    path: str = ""


class ToolUse(msgspec.Struct, frozen=True):
    """A tool call for the application to run. `arguments` is the model's own text where that is not JSON."""

    name: str
    arguments: Any


class Response(msgspec.Struct, frozen=True, kw_only=True):
    """The first choice of the answer. `text` is what a user would see, without reasoning."""

    text: str | None = None
    tool_calls: tuple[ToolUse, ...] = ()
    finish_reason: str | None = None
    reasoning: str | None = None
    refusal: str | None = None


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    """Token counts. Input includes cache reads and writes, and output includes reasoning, for every API."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    estimated: bool = True


PriceOrigin = Literal["settings", "imported", "bundled"]


class PriceRow(msgspec.Struct, frozen=True, kw_only=True):
    """The price that a call was charged at. `model` and `provider` are those of the row that matched."""

    model: str
    provider: str | None = None
    rates: dict[str, str]
    """US dollars per million tokens, or per thousand searches or requests, before `multiplier`."""
    multiplier: str = "1"
    account_group: str | None = None
    service_tier: str | None = None
    above_tokens: int | None = None
    """Where the context tier that applied begins."""
    origin: PriceOrigin
    source: str | None = None
    version: str | None = None


class Charge(msgspec.Struct, frozen=True, kw_only=True):
    """A part of a call's bill that its own tokens and price row do not account for."""

    name: str
    model: str | None = None
    usd: Decimal | None = None
    """If this is unknown, so is the call's cost, unless the charge belongs to no one call."""
    price_row: PriceRow | None = None


class Cost(msgspec.Struct, frozen=True, kw_only=True):
    """What the call cost at the prices of its own time."""

    usd: Decimal | None = None
    pricing_snapshot_id: str | None = None
    pricing_checked_date: str | None = None
    model_price_effective_date: str | None = None
    price_row: PriceRow | None = None
    stated: bool | msgspec.UnsetType = msgspec.UNSET
    """True if the provider gave the amount in its reply."""
    extras: tuple[Charge, ...] | msgspec.UnsetType = msgspec.UNSET
    """The other charges, which `usd` includes."""


class Score(msgspec.Struct, frozen=True, kw_only=True):
    """One evaluator's judgement, from 0 to 1."""

    name: str
    version: str
    score: float | None = None
    passed: bool | None = None
    reason: str | None = None
    """A sentence, or the code `pending` while a slow evaluator has yet to run."""
    retroactive: bool | msgspec.UnsetType = msgspec.UNSET
    """True if `score` gave it to a stored call. Such calls are chosen by hand, so it is left out of the mean."""
    replaced: "Score | msgspec.UnsetType" = msgspec.UNSET
    """What the same evaluator said before a retroactive score. It still counts for the mean."""

    @property
    def is_pending(self) -> bool:
        return self.score is None and self.reason == PENDING


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """The scores of a call, and their mean, which is unknown while any of them is."""

    reliability_score: float | None = None
    scores: tuple[Score, ...] = ()

    @property
    def counted_scores(self) -> list[Score]:
        """The scores that make up the mean."""
        found = (each.replaced if each.retroactive is True else each for each in self.scores)
        return [each for each in found if isinstance(each, Score)]

    @property
    def known_score(self) -> float | None:
        """The mean of the scores that are known. It can show that an answer is bad, but never that it is good."""
        if self.reliability_score is not None:
            return self.reliability_score
        known = [each.score for each in self.counted_scores if each.score is not None]
        return sum(known) / len(known) if known else None


class Chunk(msgspec.Struct, frozen=True):
    """A part of the reply as it arrived: when, from the start of the call, and how many bytes."""

    at_ms: float
    size: int


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """How long the call took."""

    latency_ms: float | None = None
    first_chunk_ms: float | None = None
    chunks: tuple[Chunk, ...] = ()


class Preview(msgspec.Struct, frozen=True):
    """The start of the last question and of the answer, one short line each, for lists."""

    question: str = ""
    answer: str = ""
    opening: str | msgspec.UnsetType = msgspec.UNSET
    """The start of the message, if its question comes after instructions or documents."""


class Activity(msgspec.Struct, frozen=True, omit_defaults=True):
    """What filters ask about a call's content. Its JSON leaves out what is empty."""

    finish: str | None = None
    """`stop`, `length`, `tool_calls` or `content_filter` for every API, or else the provider's word in lower case."""
    finish_reason: str | None = None
    """The provider's word in lower case, where that is another."""
    tools: tuple[str, ...] = ()
    """The tools that the answer calls."""
    tool_errors: tuple[str, ...] = ()
    """The tools whose results are errors, among those that the request is the first to send."""
    metadata: tuple[tuple[str, str], ...] = ()
    """The keys and values of the request's own metadata."""


class Source(msgspec.Struct, frozen=True, kw_only=True):
    """Where a call came from, if Playhead did not see it cross the wire."""

    format: str
    rebuilt: bool = False
    """Its bodies were written from another tool's account of the call, and are not the bytes that were sent."""
    lacks: tuple[str, ...] = ()
    """What that tool did not keep, as codes such as "the system prompt". They are never reworded."""
    live: bool = False
    """It was reported as it happened, not read from a file, so budgets and alerts count it."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One model call, immutable. A summary has no `response`, `prompt.variables` or `timing.chunks`."""

    schema_version: int = SCHEMA_VERSION
    id: str
    created_at: datetime
    api: Api
    kind: Kind = "call"
    outcome: Outcome
    status: int | None = None
    error_code: str | None = None
    error_message: str | None = None
    retry_class: RetryClass | None = None
    replay_class: ReplayClass | None = None
    prompt: Prompt
    execution: Execution
    response: Response | None = None
    usage: Usage = Usage()
    cost: Cost = Cost()
    evaluation: Evaluation = Evaluation()
    timing: Timing = Timing()
    request_id: str | None = None
    trace_id: str | None = None
    session: str | None = None
    user: str | None = None
    release: str | None = None
    scenario: str
    tags: tuple[str, ...] = ()
    feedback: tuple[Feedback, ...] = ()
    """The votes on this call, oldest first. Like tags, they are kept beside the record."""
    replay_of: str | None = None
    masked: bool = False
    capture: Capture = "everything"
    source: Source | None = None
    preview: Preview = Preview()
    activity: Activity = Activity()
    notes: tuple[str, ...] = ()
    """What a reader should know about this record, such as a body that could not be understood."""

    @property
    def imported(self) -> bool:
        """Whether it was read from another tool's file."""
        return self.source is not None and not self.source.live

    @property
    def rebuilt(self) -> bool:
        return self.source is not None and self.source.rebuilt

    def to_dict(self, *, summary: bool = False) -> dict[str, Any]:
        """The record as plain JSON values; with `summary`, as `playhead ls --json` gives it."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        if self.cost.usd is not None:
            fields["cost"]["usd"] = plain(self.cost.usd)
        if summary:
            del fields["response"], fields["prompt"]["variables"], fields["timing"]["chunks"]
        return fields


def id_of(record: Record | str) -> str:
    """For a function that takes a record or its id."""
    return record if isinstance(record, str) else record.id
