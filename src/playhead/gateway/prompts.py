"""Render the prompt that a call asks for, or note the prompt that it was rendered from."""

import logging
from typing import Any

import msgspec

from playhead.conversation import Conversation
from playhead.errors import PromptError, did_you_mean
from playhead.exchange import CallerRequest, header
from playhead.gateway.call import Call, CallRefused
from playhead.prompts.header import HEADER, KEY_VARIABLE, WrongKey, decode_identity
from playhead.prompts.registry import PromptNotFound
from playhead.settings import Settings
from playhead.store.prompts import open_registry
from playhead.wire import api_for
from playhead.wire.json_values import Object, dump, parse_object
from playhead.wire.scenario import fingerprint

log = logging.getLogger(__name__)

_FIELD = "playhead"
_QUOTED_FIELD = b'"playhead"'
_EXAMPLE = '"playhead": {"prompt": "NAME", "variables": {...}}'
_HOW_TO_COMPLY = f"Put the prompt in a file, then add {_EXAMPLE} to the request or call playhead.render()."
_PROMPT_KEYS = ("model", "messages", "system", "input", "instructions", "tools")
_MOST_WARNINGS = 100


class _PromptField(msgspec.Struct):
    """The `playhead` field."""

    prompt: str
    version: str | int | None = None
    variables: dict[str, Any] | None = None


def has_playhead_field(body: bytes) -> bool:
    return _may_have_field(body) and _FIELD in (parse_object(body) or {})


def _may_have_field(body: bytes) -> bool:
    return body.rfind(_QUOTED_FIELD) >= 0  # On JSON this is three times as quick as `in`.


class PromptApplier:
    """Applies the prompt registry to the calls that applications make. Experiments pass `is_live=False`."""

    def __init__(self, settings: Settings, *, is_live: bool = True) -> None:
        self._settings, self._registry = settings, open_registry(settings)
        self._keep = self._registry.keep_live if is_live else self._registry.keep
        self._bypass = settings.prompts.bypass
        self._warned: set[str] = set()

    def apply(self, call: Call, body: bytes) -> Call:
        """The call to make, which is `call` itself if no prompt is involved. `body` has no content coding."""
        if call.origin.kind != "call":
            return call
        if _may_have_field(body) and _FIELD in (request := parse_object(body) or {}):
            call = self._render(call, body, request)
        if call.prompt is None and (identity := header(call.headers, HEADER)):
            call = self._identify(call, body, identity)
        if self._bypass != "allow" and call.prompt is None and not call.api.is_embedding:
            self._report_bypass(call, body)
        return call

    def for_relay(self, provider: str, path: str, body: bytes) -> bytes:
        """The body of a request that is no model call, without the `playhead` field and its variables.

        An endpoint below a model's, such as one that counts tokens, gets the prompt's messages in the field's place.
        """
        if not has_playhead_field(body):
            return body
        request = parse_object(body) or {}
        if api := api_for(path.partition("?")[0].rstrip("/").rpartition("/")[0]):
            call = self.apply(Call(api=api, provider=provider, path=path, headers=(), body=body), body)
            rendered = parse_object(call.body) or {}
            request |= {key: rendered[key] for key in _PROMPT_KEYS if key in rendered}
        del request[_FIELD]
        return dump(request)

    def _render(self, call: Call, body: bytes, request: Object) -> Call:
        api, path, use = call.api, call.path, None
        if (field := request.pop(_FIELD)) is not None:
            if api.is_embedding:
                raise _bad_field("embeddings take no prompt", "Remove it.")
            wanted = _read_field(field)
            variables = wanted.variables or {}
            try:
                template = self._registry.get(wanted.prompt, None if wanted.version is None else str(wanted.version))
                messages = template.render(variables)
            except PromptNotFound as error:
                raise CallRefused(404, "prompt_not_found", str(error)) from None
            except PromptError as error:
                raise CallRefused(400, "invalid_prompt", str(error)) from None
            self._keep(template)
            use = template.use(variables)
            request = api.with_defaults(api.with_messages(request, messages), template.params)
            if template.model and not api.model_of(path, request):
                path, request = api.with_model(path, request, template.model)
        return msgspec.structs.replace(
            call,
            path=path,
            headers=tuple([pair for pair in call.headers if pair[0] != "content-encoding"]),
            body=dump(request),
            prompt=use,
            asked=CallerRequest(api=api.name, path=call.path, body=body),
        )

    def _identify(self, call: Call, body: bytes, identity: str) -> Call:
        try:
            use, template = decode_identity(identity, lambda: _read_conversation(call, body), self._settings)
        except WrongKey as error:
            self._warn_once(
                "Calls from playhead.render() are recorded without their variables, because the application uses "
                f"another store. Set {KEY_VARIABLE} to the same long random text for it and for this gateway."
            )
            if (template := self._registry.with_hash(error.template_hash)) is None:
                return call
            use = msgspec.structs.replace(template.use({}), variables=b"null")
        except ValueError as error:
            self._warn_once(
                f"A malformed {HEADER} header was ignored ({error}). Send it as playhead.render() gives it."
            )
            return call
        if template := self._registry.on_file(use.name, use.template_hash) or template:
            self._keep(template)
        return msgspec.structs.replace(call, prompt=use)

    def _report_bypass(self, call: Call, body: bytes) -> None:
        if self._bypass == "refuse":
            cause = 'This call uses no prompt from the registry, and [prompts] bypass is "refuse".'
            raise CallRefused(400, "prompt_required", f"{cause} {_HOW_TO_COMPLY}")
        scenario = call.labels.scenario or fingerprint(call.api.name, _read_conversation(call, body))
        self._warn_once(f"Calls of the scenario {scenario!r} bypass the prompt registry. {_HOW_TO_COMPLY}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            log.warning("%s", message)


def _read_conversation(call: Call, body: bytes) -> Conversation:
    return call.api.read_request(call.path, parse_object(body) or {})


def _read_field(field: Any) -> _PromptField:
    for key in field if isinstance(field, dict) else ():
        if key not in _PromptField.__struct_fields__:
            raise _bad_field(f"it has the unknown key {key[:100]!r}", did_you_mean(key, _PromptField.__struct_fields__))
    try:
        return msgspec.convert(field, _PromptField)
    except msgspec.ValidationError as error:
        raise _bad_field(str(error), f"Write {_EXAMPLE}.") from None


def _bad_field(cause: str, advice: str) -> CallRefused:
    return CallRefused(400, "invalid_playhead_field", f"The request's playhead field cannot be used: {cause}. {advice}")
