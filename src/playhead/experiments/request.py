"""Turn a record and the changes asked for into the call to send. Nothing here reaches a provider."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from rapidfuzz import fuzz

from playhead.errors import PlayheadError, PromptError, ReplayRefused, option
from playhead.exchange import Exchange, Headers, Labels, Origin, PromptUse
from playhead.experiments.target import chosen_destination, is_in_place, original_destination
from playhead.gateway import Call
from playhead.prompts.registry import Registry
from playhead.prompts.request_edits import replace_system, rerender
from playhead.prompts.template import Template, inherit_front_matter, read_template
from playhead.record import Api, Record
from playhead.settings import Settings
from playhead.store.capture_rules import CaptureRules
from playhead.text import short_id
from playhead.wire import APIS, Hazard
from playhead.wire.apis.base import GAP, SYSTEM_ROLES, common_name
from playhead.wire.editing import LocatedRequest, locate_request
from playhead.wire.failures import REPLAY_ADVICE, forbids_replay
from playhead.wire.json_values import MAX_DEPTH, clean, dump, parse_object, too_deep, unescape_json
from playhead.wire.masking.credentials import without_keys
from playhead.wire.masking.mask import HEADER_MASK
from playhead.wire.provenance import MODEL, OUTPUT_LIMIT, PROMPT, lacks
from playhead.wire.side_effects import CUSTOMER_HEADERS, without_customer_billing

Edit = tuple[str, str]
_QUOTED_CHARACTERS = 200
_ONE_TIME_HEADERS = (
    *("content-encoding", "content-md5", "content-digest"),
    *("idempotency-key", "request-id", "retry-count", "correlation-id"),
    *("traceparent", "tracestate", "baggage", "trace-id", "traceid", "spanid", "sentry-trace", "b3"),
)
"""Name endings of headers that belong to one attempt. Sent again, they may get a cached reply."""


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    """What to change in a request. The template is applied first, then the edits, then the parameters."""

    model: str | None = None
    """A route, `provider/model`, or a model alone."""
    template: Template | None = None
    inherits: bool = False
    """Whether a template with no front matter keeps the model and parameters of the one that it replaces."""
    tentative: bool = False
    """Whether the call is only being sized, so that the template is not archived as a version that was used."""
    edits: tuple[Edit, ...] = ()
    params: Mapping[str, Any] = {}
    """A value of None removes the parameter."""

    @property
    def needs_history(self) -> bool:
        """Whether history that the provider holds must be written out: to be edited, or to reach another model."""
        return bool(self.model or self.template or self.edits)

    @property
    def identity(self) -> object:
        """JSON that is equal for equal changes."""
        return self.model, self.template and self.template.hash, self.edits, self.params

    def overriding(self, record: Record, settings: Settings) -> "Changes":
        """With the text that `override_prompts` gives this record's prompt, unless there is a template already."""
        if self.template or not record.prompt.name:
            return self
        return replace(self, template=Registry(settings).overridden(record.prompt.name))


def changes_of(
    *,
    model: str | None,
    prompt_file: str | os.PathLike[str] | Template | None,
    edit: Sequence[Edit] | Edit,
    set: Mapping[str, Any] | None,
) -> Changes:
    """Check a caller's arguments and turn them into `Changes`."""
    if model is not None and not (model.strip() and model.strip().isprintable()):
        raise PlayheadError(f"{model!r} names no model. Write a route, PROVIDER/MODEL, or MODEL for the same provider.")
    for name, value in (set or {}).items():
        if not all(name.split(".")):
            raise PlayheadError(f"{name!r} names no parameter. Write a name such as seed or reasoning.effort.")
        try:
            text = json.dumps(value, allow_nan=False, sort_keys=True)
        except (TypeError, ValueError, RecursionError) as error:
            raise PlayheadError(f"The value of {name!r} cannot be sent as JSON ({error}). Give another.") from None
        if too_deep(("[" * len(name.split(".")) + text).encode()):
            raise PlayheadError(f"The parameter {name[:60]!r} nests over {MAX_DEPTH} levels deep. Give a flatter one.")
    return Changes(
        model=model and model.strip(),
        template=prompt_file if isinstance(prompt_file, Template | None) else read_template(Path(prompt_file)),
        inherits=prompt_file is not None,
        edits=tuple(map(_check_edit, [edit] if edit and isinstance(edit[0], str) else edit)),
        params=dict(set or {}),
    )


def _check_edit(edit: object) -> Edit:
    match edit:
        case [str(old), str(new)] if old:
            return old, new
    raise PlayheadError("An edit is two texts, OLD and NEW, and OLD cannot be empty. Give the words to replace.")


class EditedRequest(NamedTuple):
    """A request after its changes. `model` is set if a new template asks for another model than the old one."""

    body: bytes
    prompt: PromptUse | None
    model: str | None = None


def apply_changes(exchange: Exchange, changes: Changes, settings: Settings) -> EditedRequest:
    """Applies all the changes but the model. Where they change nothing, the body is the recorded bytes.

    A new template is archived as a version that was used, unless the changes are `tentative`.
    """
    if not (changes.template or changes.edits or changes.params):
        return EditedRequest(exchange.request, exchange.prompt)
    request, prompt, model = locate_request(APIS[exchange.api], exchange.request), exchange.prompt, None
    if changes.template:
        request, prompt, model = _apply_template(request, exchange, changes.template, changes, settings)
    for edit in changes.edits:
        request = _replace_text(request, *clean(edit))
    return EditedRequest(request.with_params(changes.params).body, prompt, model)


def _apply_template(
    request: LocatedRequest, exchange: Exchange, new: Template, changes: Changes, settings: Settings
) -> tuple[LocatedRequest, PromptUse | None, str | None]:
    """Returns the request, its prompt, and the template's model if that is a change."""
    if request.api.is_embedding:
        raise ReplayRefused("A request for embeddings has no prompt. Replay it with no new prompt.")
    prompt, old_model = exchange.prompt, exchange.requested_model or request.api.model_of(exchange.path, request.value)
    if prompt is None:
        request = _with_system_file(request, new)
    elif not prompt.template_hash:
        request, prompt = _without_old_template(request, prompt, new)
    else:
        old = Registry(settings).by_hash(prompt.template_hash)
        new = inherit_front_matter(new, old) if old and changes.inherits else new
        try:
            request, prompt = rerender(request, prompt, old, new)
        except PromptError as error:
            advice = f" Use {option('edit')}." if error.code == "not_renderable" else ""
            raise ReplayRefused(f"{error}{advice}", code=error.code) from None
        old_model = old.model if old else None
    if prompt and not changes.tentative:
        Registry(settings).keep(replace(new, name=prompt.name))
    return request, prompt, None if new.model == old_model else new.model


def _without_old_template(request: LocatedRequest, use: PromptUse, new: Template) -> tuple[LocatedRequest, PromptUse]:
    """For a prompt that another tool only named. With variables it made the whole request, else the system prompt."""
    if not (variables := parse_object(use.variables)):
        return _with_system_file(request, new), replace(new.use({}), name=use.name)
    if not new.variables:
        return _with_system_file(request, new), use
    try:
        messages = new.render(variables)
    except PromptError as error:
        raise ReplayRefused(str(error)) from None
    if len(messages) == 1:
        messages = (messages[0]._replace(role="user"),)
    api = request.api
    body = api.with_defaults(api.with_messages(request.value | {api.history_key: []}, messages), new.params)
    return request.with_value(body), replace(new.use(variables), name=use.name)


def _with_system_file(request: LocatedRequest, template: Template) -> LocatedRequest:
    outside = "This record was not made from a registry prompt, so the file can only be its system prompt"
    if others := [section.role for section in template.sections if section.role not in SYSTEM_ROLES]:
        raise ReplayRefused(f"{outside}. Remove the file's {others[0]}: section.")
    try:
        messages = template.render({})
    except PromptError as error:
        raise ReplayRefused(
            f"{outside}, with no variables. Write the values out, or use {option('edit')}. {error}"
        ) from None
    return replace_system(request, GAP.join(message.text for message in messages)).with_params(template.params)


def _replace_text(request: LocatedRequest, old: str, new: str) -> LocatedRequest:
    """Replaces `old` wherever the request holds it. If it holds none, the refusal quotes the nearest line."""
    if edits := request.find_replacements(old, new):
        return request.apply(edits)
    sought = old[:_QUOTED_CHARACTERS]
    message = f"The request does not hold {sought!r}. Copy OLD exactly, with its case and spaces."
    places = {line: part.where for part in reversed(request.texts) for line in unescape_json(part.text).splitlines()}
    if lines := [line for line in reversed(places) if line.strip()]:
        nearest = max(lines, key=lambda line: _match_score(sought.casefold(), line.casefold()))
        found = fuzz.partial_ratio_alignment(sought.casefold(), nearest.casefold())
        start = max((found.dest_start if found else 0) - _QUOTED_CHARACTERS // 2, 0)
        message += f" The nearest line is in {places[nearest]}:\n  {nearest[start : start + 2 * _QUOTED_CHARACTERS]}"
    raise ReplayRefused(message, code="text_not_found")


def _match_score(sought: str, line: str) -> float:
    """Score a long line by its best stretch, and a short one whole, so that it cannot win by being a substring."""
    return fuzz.partial_ratio(sought, line) if len(line) >= len(sought) else fuzz.ratio(sought, line)


def plan_replay(
    record: Record,
    exchange: Exchange,
    settings: Settings,
    *,
    changes: Changes,
    key: str | None = None,
    force: bool = False,
) -> Call:
    """The call that sends a record's request again. With no changes, its body is the recorded bytes.

    Only what would bill a customer for it is always left out.
    """
    if exchange.metadata:
        raise ReplayRefused(
            f"Only the metadata of {short_id(record.id)} was kept, so it cannot be sent again. Choose another."
        )
    if lacks(exchange.source, PROMPT) or (exchange.source and not exchange.request):
        raise ReplayRefused("This record lacks the prompt, so there is nothing to send. Record with content turned on.")
    if not force and CaptureRules(settings).level_of(record) != "everything":
        raise ReplayRefused(
            "A capture rule now excludes this call, and a replay would be recorded. "
            f"Use {option('force', True)} to allow it."
        )
    request = apply_changes(_drop_customer_billing(exchange), changes, settings)
    choice = changes.model or request.model
    if choice and not changes.model and choice not in settings.routes and "/" in choice:
        # As in a live call, a slash in a prompt file's model is part of the model's name.
        choice = f"{exchange.provider}/{choice}"
    if not choice and lacks(exchange.source, MODEL) and "model" not in changes.params:
        raise ReplayRefused(
            f"This record does not say which model was called. Give {option('model', 'PROVIDER/MODEL')}."
        )
    target, route = (
        chosen_destination(choice, exchange, settings) if choice else original_destination(exchange, settings)
    )
    if not force:
        _refuse_if_unsafe(record, exchange, request.body)
    headers, path = without_keys(exchange.request_headers, exchange.path)
    is_own = _is_own_request(exchange, settings)
    return Call(
        api=APIS[exchange.api],
        # The gateway keeps the path and all the headers only for the provider that is named here.
        provider=exchange.provider if is_own else "",
        path=path,
        headers=_keep_repeatable(headers),
        body=_with_required_limit(exchange, request.body),
        labels=Labels(scenario=record.scenario, session=record.session, user=record.user, release=record.release),
        origin=Origin(kind="replay", replay_of=record.id, replay_key=key, sources=exchange.origin.sources),
        requested_model=None if choice else exchange.requested_model,
        target=target,
        route=route,
        prompt=request.prompt,
        key_header=exchange.key_header,
        region=settings.providers[exchange.provider].region_in(exchange.base_url) if is_own else None,
        explicit_params=_list_explicit_params(changes.params),
        recorded=exchange.request,
        has_new_model="model" in changes.params,
    )


def _list_explicit_params(params: Mapping[str, Any]) -> frozenset[str]:
    """The parameters that are given a value, each also under the name that is common to the APIs."""
    return frozenset(each for name, value in params.items() if value is not None for each in (name, common_name(name)))


def _drop_customer_billing(exchange: Exchange) -> Exchange:
    body = parse_object(exchange.request) or {}
    if len(without_customer_billing(body)) == len(body):
        return exchange
    request = locate_request(APIS[exchange.api], exchange.request)
    return replace(exchange, request=request.with_value(without_customer_billing(request.value)).body)


def _is_own_request(exchange: Exchange, settings: Settings) -> bool:
    """Whether the provider may be sent the record's own path and headers."""
    if not is_in_place(exchange, settings):
        return False
    # A rebuilt one may have been written in OpenAI's shape for a provider that never spoke that.
    is_rebuilt = exchange.source and exchange.source.rebuilt
    return not is_rebuilt or settings.providers[exchange.provider].api == APIS[exchange.api].family


def _with_required_limit(exchange: Exchange, body: bytes) -> bytes:
    """Add an output limit to an imported request that lacks one, since some APIs require it."""
    api = APIS[exchange.api]
    if not lacks(exchange.source, OUTPUT_LIMIT) or "max_tokens" in (document := parse_object(body) or {}):
        return body
    return dump(api.with_param(document, "max_tokens", api.default_output_limit))


def hazards_of(api: Api, body: bytes) -> list[Hazard]:
    """What in a request has side effects, or depends on state that may have moved on."""
    return APIS[api].hazards(parse_object(body) or {})


def _refuse_if_unsafe(record: Record, exchange: Exchange, body: bytes) -> None:
    if record.replay_class and forbids_replay(record.replay_class):
        advice = REPLAY_ADVICE[record.replay_class]
        raise ReplayRefused(
            f"{advice} Then use {option('force', True)}. The record's replay class is {record.replay_class}."
        )
    if effects := [hazard.reason for hazard in hazards_of(exchange.api, body) if hazard.side_effect]:
        raise ReplayRefused(
            f"A replay would have side effects. {' '.join(effects)} Use {option('force', True)} to send it anyway."
        )
    if exchange.request_masked:
        raise ReplayRefused(
            "A credential in this request was masked when it was recorded, so the request cannot be sent as it was. "
            f"Use {option('force', True)} to send it with the mask in the credential's place."
        )


def _keep_repeatable(headers: Headers) -> Headers:
    return tuple(
        (name, value)
        for name, value in headers
        if HEADER_MASK not in value and not name.endswith(_ONE_TIME_HEADERS + CUSTOMER_HEADERS)
    )


def varies_by_record(systems: Sequence[str]) -> str | None:
    """A line that only some of these system prompts have, the rarest there is. None if they all say the same."""
    counts = Counter(line for system in systems for line in dict.fromkeys(map(str.strip, system.splitlines())) if line)
    rarest = min(counts, key=counts.__getitem__, default=None)
    return rarest if rarest and counts[rarest] < len(systems) else None
