"""What the workbench starts from: a record's prompt, model and parameters, and its answer."""

import json
from decimal import Decimal
from itertools import takewhile
from typing import Any

import msgspec

from playhead.conversation import Conversation
from playhead.experiments.sample import ComparedRecord, verdict
from playhead.ingest.store import Store
from playhead.prompts.placing import GAP
from playhead.prompts.registry import Registry
from playhead.prompts.saving import PromptFile, load_prompt
from playhead.prompts.template import LINE_END, Template
from playhead.record import Record, Score
from playhead.settings import Settings

_RECENT_RECORDS = 200
"""The models of these are offered."""


class ComparedAnswer(msgspec.Struct, frozen=True, kw_only=True):
    """One of two answers that are compared. `tool_calls` is JSON text, or empty."""

    id: str
    model: str | None
    version: str | None
    text: str
    tool_calls: str
    error: str | None
    passed: bool | None
    scores: tuple[Score, ...]
    cost_usd: Decimal | None
    latency_ms: float | None


class EditableRecipe(msgspec.Struct, frozen=True, kw_only=True):
    """`prompt` is the recorded template where there is a `file`, else the system prompt; None for embeddings."""

    answer: ComparedAnswer
    question: str
    scenario: str
    session: str | None
    prompt: str | None
    file: PromptFile | None
    params: dict[str, Any]
    models: list[str]


def recipe_of(store: Store, record_id: str) -> EditableRecipe:
    conversation, _, record = store.reading(record_id)
    template = template_of(record, store.settings)
    prompt = template.text if template else system_of(conversation)
    recent = (each.execution for each in store.find(limit=_RECENT_RECORDS, summary=True))
    models = {f"{each.provider}/{each.resolved_model}" for each in recent if each.resolved_model}
    models.update(target for route in store.settings.routes.values() for target in route.targets)
    return EditableRecipe(
        answer=side_of(ComparedRecord(record)),
        question=record.preview.question,
        scenario=record.scenario,
        session=record.session,
        prompt=None if record.api == "openai-embeddings" else prompt,
        file=load_prompt(store.settings, record.prompt.name or "") if template else None,
        params=record.execution.params,
        models=[*store.settings.routes, *sorted(models)],
    )


def template_of(record: Record, settings: Settings) -> Template | None:
    """The template that a record was made from, if the store has it."""
    return Registry(settings).by_hash(record.prompt.template_hash or "") if record.prompt.name else None


def system_of(conversation: Conversation) -> str:
    """The system messages that open a conversation, with line ends as a browser's editor gives them."""
    opening = takewhile(lambda message: message.role == "system", conversation.messages)
    return LINE_END.sub("\n", GAP.join(message.text for message in opening))


def side_of(sample: ComparedRecord) -> ComparedAnswer:
    record = sample.record
    return ComparedAnswer(
        id=record.id,
        model=record.execution.resolved_model,
        version=record.prompt.version,
        text=sample.text or "",
        tool_calls=json.dumps(sample.tool_calls, indent=2, ensure_ascii=False) if sample.tool_calls else "",
        error=None if sample.ok else record.error_message or record.outcome,
        passed=verdict(record, record.evaluation),
        scores=record.evaluation.scores,
        cost_usd=record.cost.usd,
        latency_ms=record.timing.latency_ms,
    )
