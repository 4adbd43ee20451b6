"""What saving the workbench's prompt, model and parameters would write, and what speaks against it."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from playhead.errors import PromptError
from playhead.experiments.results import DiffSpan
from playhead.experiments.text_diff import word_diff
from playhead.prompts.files import PromptFile, load_prompt
from playhead.prompts.front_matter import TEXT_KEYS, set_entries
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template, parse_template
from playhead.record import Record
from playhead.settings import Settings
from playhead.store.store import Store
from playhead.wire.apis.base import common_name
from playhead.wire.json_values import clean, parse_object


class PromptProposal(msgspec.Struct, frozen=True, kw_only=True):
    """The `text` to save, the `file` as it is now, and the way from one to the other."""

    text: str
    file: PromptFile
    words: tuple[DiffSpan, ...]
    warnings: tuple[str, ...]
    """Why the application may not send, with this file, what the workbench sends."""


def propose_prompt(
    store: Store, record_id: str, text: str, model: str | None, params: Mapping[str, Any]
) -> PromptProposal:
    """Write the model and parameters into a text for a record's prompt, and try it with the record's variables."""
    settings, record, exchange = store.settings, store.get(record_id), store.exchange(record_id)
    if not (exchange.prompt and (recorded := Registry(settings).by_hash(exchange.prompt.template_hash or ""))):
        raise PromptError("This call was not made from a prompt file, so there is none to save. Copy the text instead.")
    name, text = exchange.prompt.name, clean(text)
    parse_template(name, text, is_typed=True)
    entries = {key: value for key, value in params.items() if key not in TEXT_KEYS}
    warnings = [f"A prompt file cannot hold a parameter named {key}." for key in params if key in TEXT_KEYS]
    warnings += _list_overridden(record, recorded, entries)
    if model and (spelled := _spell_model(model.strip(), record, settings)):
        entries = {"model": spelled, **entries}
        if recorded.model is None or exchange.requested_model not in (None, recorded.model):
            warnings.append("Your application names the model itself, which wins over the file. Change it there too.")
    elif model:
        warnings.append(
            f"The model is left out, because a prompt file cannot send a call to another provider. Add a route to "
            f"{model} in playhead.toml, and name the route as the model."
        )
    text = set_entries(text, entries)
    template = parse_template(name, text, is_typed=True)
    if (variables := parse_object(exchange.prompt.variables)) is None:
        if new := sorted(set(template.variables) - set(recorded.variables)):
            warnings.insert(0, f"Your application's calls will fail unless they give {', '.join(new)}.")
    else:
        try:
            template.render(variables)
        except PromptError as error:
            warnings.insert(0, f"Your application's calls would fail with the variables that this one had. {error}")
    file = load_prompt(settings, name)
    return PromptProposal(text=text, file=file, words=word_diff(file.text, text), warnings=tuple(warnings))


def _spell_model(choice: str, record: Record, settings: Settings) -> str | None:
    """The model as a live call names it, where a slash is part of the name. None if it is another provider's."""
    provider, slash, model = choice.partition("/")
    if choice in settings.routes or not slash or provider not in settings.providers:
        return choice
    return model if provider == record.execution.provider else None


def _list_overridden(record: Record, recorded: Template, params: Mapping[str, Any]) -> Iterator[str]:
    """Warn of each parameter whose recorded value did not come from the file."""
    sent, filed = (dict(_flatten(each)) for each in (record.execution.params, recorded.params))
    for name, wanted in _flatten(params):
        if name in sent and sent[name] not in (filed.get(name), wanted):
            yield f"Your application sets {name} itself, which wins over the file. Change it there too."


def _flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + common_name(name), value
