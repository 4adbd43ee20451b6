"""A recorded request with another prompt or other parameters."""

from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz, process

from playhead.errors import PromptError, ReplayRefused
from playhead.exchange import Exchange, PromptUse
from playhead.experiments.changes import Changes, Edit
from playhead.prompts.editing import rerender, with_edit, with_system
from playhead.prompts.placing import GAP, SYSTEM_ROLES, with_defaults, with_messages
from playhead.prompts.registry import Registry
from playhead.prompts.template import Template, inheriting
from playhead.settings import Settings
from playhead.wire import APIS, WireApi
from playhead.wire.documents import Object, clean, dump, parse_object

_QUOTED_CHARACTERS = 200


class EditedRequest(NamedTuple):
    """A request. `model` is the one that a new template asks for, where the old one did not."""

    body: bytes
    prompt: PromptUse | None
    model: str | None = None


def rewritten(exchange: Exchange, changes: Changes, settings: Settings) -> EditedRequest:
    """Applies all the changes but the model. Where they change nothing, the body is the recorded bytes."""
    if not (changes.template or changes.edits or changes.params):
        return EditedRequest(exchange.request, exchange.prompt)
    body = parse_object(exchange.request)
    if body is None:
        raise ReplayRefused("This request is not a JSON object, so it cannot be changed. Replay it as it is.")
    if exchange.api == "openai-embeddings" and (changes.template or changes.edits):
        raise ReplayRefused("A request for embeddings has no prompt. Leave out --prompt-file and --edit.")
    api, unchanged, prompt, model = APIS[exchange.api], dump(body), exchange.prompt, None
    if new := changes.template:
        old_model = exchange.requested_model or api.model_of(exchange.path, body)
        if prompt and not prompt.template_hash:
            body, prompt = _without_old_template(api, body, prompt, new)
            if not changes.tentative:
                Registry(settings).keep(replace(new, name=prompt.name))
        elif prompt:
            registry = Registry(settings)
            old = registry.by_hash(prompt.template_hash)
            new = inheriting(new, old) if old and changes.inherits else new
            try:
                _, body, prompt = rerender(api, exchange.path, body, prompt, old, new)
            except PromptError as error:
                raise ReplayRefused(str(error)) from None
            if not changes.tentative:
                registry.keep(replace(new, name=prompt.name))
            old_model = old.model if old else None
        else:
            body = _with_system_file(api, body, new)
        model = None if new.model == old_model else new.model
    for edit in changes.edits:
        body = _edited(api, body, edit)
    for name, value in changes.params.items():
        body = api.with_param(body, name, value)
    changed = dump(body)
    return EditedRequest(exchange.request if changed == unchanged else changed, prompt, model)


def _without_old_template(api: WireApi, body: Object, use: PromptUse, new: Template) -> tuple[Object, PromptUse]:
    """For a prompt that another tool only named. With variables it made the whole request, else the system prompt."""
    if not (variables := parse_object(use.variables)):
        return _with_system_file(api, body, new), replace(new.use({}), name=use.name)
    if not new.variables:
        return _with_system_file(api, body, new), use
    try:
        messages = new.render(variables)
    except PromptError as error:
        raise ReplayRefused(str(error)) from None
    if len(messages) == 1:
        messages = (messages[0]._replace(role="user"),)
    body = with_defaults(api, with_messages(api, body | {api.history_key: []}, messages), dict(new.params))
    return body, replace(new.use(variables), name=use.name)


def _with_system_file(api: WireApi, body: Object, template: Template) -> Object:
    outside = "This record was not made from a registry prompt, so the file can only be its system prompt"
    if others := [section.role for section in template.sections if section.role not in SYSTEM_ROLES]:
        raise ReplayRefused(f"{outside}. Remove the file's {others[0]}: section.")
    try:
        messages = template.render({})
    except PromptError as error:
        raise ReplayRefused(f"{outside}, with no variables. Write the values out, or use --edit. {error}") from None
    body = with_system(api, body, GAP.join(message.text for message in messages))
    for name, value in template.params.items():
        body = api.with_param(body, name, value)
    return body


def _edited(api: WireApi, body: Object, edit: Edit) -> Object:
    old, new = clean(edit)
    if (edited := with_edit(api, body, old, new)) is not None:
        return edited
    lines = [line for line in api.read_request("", body).system.splitlines() if line.strip()]
    if not lines:
        raise ReplayRefused("This request has no system prompt to edit. Give it one with --prompt-file.")
    sought = old[:_QUOTED_CHARACTERS]
    nearest = process.extractOne(sought, lines, scorer=fuzz.WRatio, processor=str.casefold)[0]
    start = max(fuzz.partial_ratio_alignment(sought, nearest).dest_start - _QUOTED_CHARACTERS // 2, 0)  # type: ignore[union-attr]
    raise ReplayRefused(
        f"The system prompt does not hold {sought!r}. Copy OLD exactly, with its case and spaces. "
        f"The nearest line is:\n  {nearest[start : start + 2 * _QUOTED_CHARACTERS]}"
    )
