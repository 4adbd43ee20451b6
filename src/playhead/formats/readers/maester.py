"""Maester's saved replies: replay records, the results of running one, and completions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from playhead.conversation import Answer, Conversation, Message, Text
from playhead.exchange import Labels, Origin, PromptUse, stable_id
from playhead.formats.entries import Entry, FoundCall, RepeatCounter, Skipped, Unreadable, convert_entry
from playhead.formats.fields import note_cost, read_count, read_label, read_microseconds, read_text_field
from playhead.formats.inputs.files import InputFile
from playhead.formats.readers.reader import Context
from playhead.formats.rebuild import rebuild_exchange
from playhead.record import Score, Usage
from playhead.wire.json_values import as_name, as_object, clean, dump, objects

NAME = "maester"


def recognises(data: Any) -> bool:
    return any(_is_record(each) or _is_run(each) or _is_completion(each) for each in _unwrap(Entry(data, "", len)))


def read(entries: Iterator[Entry], file: InputFile, context: Context) -> Iterator[FoundCall | Skipped]:
    calls = _MaesterCalls(file, context)
    completions = []
    for entry in (each for whole in entries for each in _unwrap(whole)):
        if _is_record(entry):
            yield convert_entry(entry, calls.read_record)
        elif _is_run(entry):
            yield (original := convert_entry(entry.at("original"), calls.read_record))
            if isinstance(original, FoundCall):
                yield convert_entry(entry, partial(calls.read_replay, original.exchange.id))
        elif _is_completion(entry):
            completions.append(entry)
        elif "detail" in as_object(entry.data):
            yield Skipped(entry.file, entry.line, "it is an error from Maester, not a call", fault=False)
        else:
            yield Skipped(entry.file, entry.line, "it is not a Maester record, replay result or completion")
    for entry in completions:
        if read_label(entry.at("request_id").data) in calls.recorded:
            yield Skipped(entry.file, entry.line, "this file holds the same call's full record", fault=False)
        else:
            yield convert_entry(entry, calls.read_completion)


def _unwrap(entry: Entry) -> Iterator[Entry]:
    """Take the values out of the object in which Maester's API wraps them."""
    for key in ("record", "result", "records", "results"):
        if isinstance(entry.at(key).data, dict | list):
            return entry.each(key) if isinstance(entry.at(key).data, list) else iter([entry.at(key)])
    return iter([entry])


def _is_record(entry: Entry) -> bool:
    return "rendered_prompt" in as_object(entry.at("request").data)


def _is_run(entry: Entry) -> bool:
    return as_object(entry.data).keys() >= {"original", "replayed_response"}


def _is_completion(entry: Entry) -> bool:
    return as_object(entry.data).keys() >= {"provider", "model", "content", "cost", "evaluation"}


class _MaesterCalls:
    """Reads the calls of one file. `recorded` has the request ids of its full records."""

    def __init__(self, file: InputFile, context: Context) -> None:
        self._file, self._settings = file, context.settings
        self._repeats = RepeatCounter()
        self.recorded: set[str] = set()

    def read_record(self, entry: Entry) -> FoundCall:
        request = entry.at("request")
        model, provider = request.at("resolved_model").data, request.at("provider").data
        found = self._read_call(entry, request, entry.at("response"), entry.at("created_at").data, model, provider)
        if request_id := read_label(request.at("request_id").data):
            self.recorded.add(request_id)
        return found

    def read_replay(self, original: str, entry: Entry) -> FoundCall:
        request, comparison = entry.at("original", "request"), as_object(entry.at("comparison").data)
        model, provider = comparison.get("replayed_model"), comparison.get("replayed_provider")
        response, time = entry.at("replayed_response"), entry.at("replayed_at").data
        found = self._read_call(entry, request, response, time, model, provider)
        id, origin = stable_id(original, found.exchange.id), Origin(kind="replay", replay_of=original)
        return found._replace(exchange=replace(found.exchange, id=id, origin=origin))

    def read_completion(self, entry: Entry) -> FoundCall:
        found = self._read_call(entry, entry, entry, None, entry.at("model").data, entry.at("provider").data)
        if entry.at("request_id").data or entry.at("trace_id").data:
            return found
        return found._replace(exchange=replace(found.exchange, id=self._repeats.make_unique(found.exchange.id)))

    def _read_call(
        self, entry: Entry, request: Entry, response: Entry, time: Any, model: Any, provider: Any
    ) -> FoundCall:
        if "content" not in as_object(response.data):
            raise Unreadable("it has no response")
        question, content = read_text_field(request, "rendered_prompt"), read_text_field(response, "content")
        request_id, requested = (read_label(request.at(key).data) for key in ("request_id", "requested_model"))
        cost = response.at("cost")
        model = read_label(model) or read_label(cost.at("model").data) or requested
        trace_id, started_us = read_label(response.at("trace_id").data), read_microseconds(time)
        limit = read_count(request, "max_tokens")
        exchange = rebuild_exchange(
            id=stable_id(NAME, request_id or trace_id, started_us, model, question, content),
            format=NAME,
            settings=self._settings,
            started_us=started_us or self._file.modified_us,
            conversation=Conversation(
                model=model,
                messages=(Message("user", (Text(question),)),) if question else (),
                params={"max_tokens": limit} if limit else {},
            ),
            answer=Answer(
                id=request_id,
                model=model,
                parts=(Text(content),),
                usage=Usage(
                    input_tokens=read_count(cost, "input_tokens"), output_tokens=read_count(cost, "output_tokens")
                ),
            ),
            provider=read_label(provider),
            labels=Labels(scenario=read_label(request.at("prompt_name").data), trace_id=trace_id),
            prompt=_read_prompt(request),
            requested_model=None if requested == model else requested,
            lacks=() if started_us else ("the time of the call",),
        )
        notes = (*exchange.notes, *note_cost("Maester", cost.at("total_cost_usd").data))
        if (overall := _read_fraction(response.at("evaluation", "reliability_score").data)) is not None:
            notes += (f"Maester's reliability score was {overall:g}.",)
        return FoundCall(
            replace(exchange, notes=notes), entry, scores=_read_scores(as_object(response.at("evaluation").data))
        )


def _read_prompt(request: Entry) -> PromptUse | None:
    """Read the prompt's name and version. Maester's hash is of the rendered text, and not of a template."""
    if not (name := read_label(request.at("prompt_name").data)):
        return None
    version, variables = read_label(request.at("prompt_version").data), request.at("variables").data
    return PromptUse(name=name, version=version or "", template_hash="", variables=dump(variables))


def _read_scores(evaluation: dict[str, Any]) -> tuple[Score, ...] | None:
    """Read Maester's scores, and name them apart from the project's evaluators, which score the call too."""
    scores = [
        Score(
            name=f"{NAME}.{read_label(metric.get('name')) or 'metric'}",
            version=NAME,
            score=_read_fraction(metric.get("score")),
            passed=passed if isinstance(passed := metric.get("passed"), bool) else None,
            reason=clean(as_name(metric.get("reason"))),
        )
        for metric in objects(evaluation.get("metrics"))
    ]
    return tuple(scores) or None


def _read_fraction(value: Any) -> float | None:
    try:
        return number if 0 <= (number := float(str(value))) <= 1 else None
    except ValueError:
        return None
