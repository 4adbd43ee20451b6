"""Shape a call for one target: its model, parameters, path, headers and, if the provider speaks another, its API."""

from functools import cached_property
from typing import NamedTuple

from playhead.conversation import Conversation
from playhead.errors import Untranslatable
from playhead.exchange import Headers
from playhead.gateway.call import Call, Target
from playhead.gateway.headers import for_another_provider, for_provider
from playhead.settings import ProviderSettings
from playhead.wire import WireApi, choose_api
from playhead.wire.apis.base import common_name
from playhead.wire.json_values import Object, clean, dump, parse_object
from playhead.wire.masking.credentials import is_credential_header
from playhead.wire.model_rules import adapt_request
from playhead.wire.translate.requests import translate_request
from playhead.wire.translate.signatures import has_packed, without_packed
from playhead.wire.vertex import choose_path


class UpstreamRequest(NamedTuple):
    """A request ready for one provider. `body` is what is sent, and `plain` the same without content coding."""

    target: Target
    api: WireApi
    path: str
    headers: Headers
    body: bytes
    plain: bytes
    dropped: tuple[str, ...] = ()


class LazyRequest:
    """A call, with its body parsed only if something needs it."""

    def __init__(self, call: Call, plain: bytes, *, is_relayed: bool = False) -> None:
        """`is_relayed` says that a caller gets the reply as it arrives."""
        self.call, self.plain, self._is_relayed = call, plain, is_relayed

    @cached_property
    def document(self) -> Object | None:
        return parse_object(self.plain)

    @cached_property
    def model(self) -> str | None:
        return clean(self.call.api.model_of(self.call.path, self.document or {}))

    @cached_property
    def conversation(self) -> Conversation:
        return clean(self.call.api.read_request(self.call.path, self.document or {}))

    def for_own_provider(self) -> UpstreamRequest:
        """Return the request unchanged, for the call's own provider."""
        call = self.call
        return UpstreamRequest(
            Target(call.provider), call.api, call.path, for_provider(call.headers), call.body, self.plain
        )

    def for_no_target(self, provider: ProviderSettings) -> UpstreamRequest:
        """Return the request for the call's own provider, adapted only in what a prompt file gave it."""
        request = self.for_own_provider()
        if self.call.asked is None:
            return request
        return self._with_body(*self._adapt(request, self.plain, provider))

    def for_target(self, target: Target, provider: ProviderSettings) -> UpstreamRequest:
        """Shape the request for a target. Raises `Untranslatable` if its provider cannot be asked the same thing."""
        request, own = self.for_own_provider()._replace(target=target), target.provider == self.call.provider
        # A path under /p/NAME may speak any API that this provider's host serves.
        model = target.model or self.model or ""
        api = choose_api(provider, request.api, model=model, serves_any=own and not self.call.routable)
        if api is not request.api:
            return self._translate(request, api, provider, own=own)
        if not own:
            path = choose_path(api, provider, request.path)
            request = request._replace(path=path, headers=for_another_provider(request.headers))
        plain = without_packed(self.plain) if has_packed(self.plain) else self.plain
        return self._with_body(*self._adapt(request, plain, provider))

    def _with_body(self, request: UpstreamRequest, plain: bytes) -> UpstreamRequest:
        if plain is self.plain:
            return request
        headers = tuple([pair for pair in request.headers if pair[0] not in ("content-encoding", "content-md5")])
        return request._replace(headers=headers, body=plain, plain=plain)

    def _adapt(
        self, request: UpstreamRequest, plain: bytes, provider: ProviderSettings
    ) -> tuple[UpstreamRequest, bytes]:
        """Name the target's model, and adapt to it whatever the caller did not choose for it."""
        call, api, target = self.call, request.api, request.target
        model, is_generated = target.model or self.model or "", call.origin.kind == "internal"
        is_renamed, is_new_host = model != (self.model or ""), target.provider != call.provider
        is_moved = is_renamed or call.has_new_model or (is_new_host and bool(call.provider))
        source = call.asked.body if call.asked else call.recorded
        is_edited = bool(call.explicit_params) or (source is not None and source != self.plain)
        if not (is_renamed or is_generated or ((is_moved or is_edited) and self.document)):
            return request, plain
        given = document = self._require_document() if plain is self.plain else parse_object(plain) or {}
        if is_renamed:
            path, document = api.with_model(request.path, document, model)
            request = request._replace(path=path)
        original = None if is_moved or is_generated else parse_object(source or self.plain)
        if call.asked and original and api.model_of(call.asked.path, original) != self.model:
            original = None  # The prompt file chose the model.
        document, changes = adapt_request(
            api,
            document,
            target.provider,
            provider,
            model,
            explicit=call.explicit_params,
            original=original,
            is_new_host=is_new_host and (is_moved or is_generated),
            is_generated=is_generated,
        )
        return request._replace(dropped=changes), plain if document == given else dump(document)

    def _translate(
        self, request: UpstreamRequest, api: WireApi, provider: ProviderSettings, *, own: bool
    ) -> UpstreamRequest:
        model = request.target.model or self.model or ""
        translated = translate_request(request.api, request.path, self._require_document(), api, model)
        path, _ = api.with_model(choose_path(api, provider, own_path=request.path if own else ""), {}, model)
        keys = [pair for pair in request.headers if own and is_credential_header(pair[0])]
        headers = tuple((dict(keys) | {"content-type": "application/json"} | dict(translated.headers)).items())
        explicit = {common_name(name) for name in self.call.explicit_params}
        document = translated.body
        if self._is_relayed and self.conversation.stream and api.can_stream(model, document):
            path, document = api.with_stream(path, document)
        document, changes = adapt_request(
            api, document, request.target.provider, provider, model, explicit=explicit, is_generated=True
        )
        body = dump(document)
        return UpstreamRequest(request.target, api, path, headers, body, body, translated.dropped + changes)

    def _require_document(self) -> Object:
        if self.document is None:
            raise Untranslatable("The request is not a JSON object, so it cannot be changed for another model.")
        return self.document
