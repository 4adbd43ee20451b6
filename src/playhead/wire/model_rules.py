"""The parameters that each model refuses, as one table, and the adapting of a request to it."""

import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from playhead.record import Api
from playhead.settings import ProviderSettings
from playhead.wire.apis.base import WireApi, with_value
from playhead.wire.apis.openai_common import AZURE_KEY_HEADER
from playhead.wire.json_values import Object, as_object
from playhead.wire.translate.params import choose_effort_level


class Rule(NamedTuple):
    """One thing that some models refuse. With no `rename` or `value`, the parameters are left out."""

    models: str
    """A pattern that is sought in the model's name, in lower case."""
    params: tuple[str, ...]
    """Dotted names nest."""
    source: str
    apis: tuple[Api, ...] = ()
    """Empty for every API."""
    when: Mapping[str, str] = {}
    """Patterns that other parameters' values must match whole. A parameter that is not set has the empty value."""
    rename: str | None = None
    value: Callable[[Any], Any] | None = None
    """Gives the value to send, from the request's own."""
    is_for_other_hosts: bool = False
    """Whether it is a guess about hosts that copy OpenAI's API, made only for a request that was not meant for them."""


ADAPTED_ADVICE = (
    "A route makes those changes for you. An application or a prompt file that names the model must make them itself."
)

_CHAT: tuple[Api, ...] = ("openai-chat",)
_MESSAGES: tuple[Api, ...] = ("anthropic-messages",)
_OPENAI_HOSTS = (".openai.com", ".azure.com")

_O_SERIES = r"(?:^|[/:.])o[1-9]\b"
_REASONING = rf"{_O_SERIES}|\bgpt-[5-9]\b|\bcodex-mini"
_FIRST_GPT_5 = r"\bgpt-5(?:-mini|-nano)?(?:-\d{4}-\d\d-\d\d)?$"
_REASONS_IF_ASKED = r"\bgpt-5\.[124](?:-mini|-nano)?(?:-\d{4}-\d\d-\d\d)?$"
_REASONS_BY_DEFAULT = rf"^(?!.*(?:{_REASONS_IF_ASKED}|\bgpt-5-chat)).*(?:{_REASONING})"
_ADAPTIVE_CLAUDE = r"claude-(?:[a-z]+-4[-.][7-9]|[a-z]+-[5-9]|mythos)\b"
_CLAUDE_4_1_TO_4_6 = r"claude-[a-z]+-4[-.][156]\b"
_CLAUDE_TO_4_5 = r"claude-(?:3|[a-z]+-4(?![-.][6-9]\b))\b"

_EFFORTS = ("reasoning_effort", "reasoning.effort")
_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs")

_OPENAI_SDK = "OpenAI's SDK, on `max_tokens` in types/chat/completion_create_params.py"
_OPENAI_PARAMETERS = "Measured for each model in community.openai.com/t/1110750/7"
_OPENAI_EFFORTS = "Measured for each model in community.openai.com/t/1371738"
_CLAUDE_SAMPLING = "The error in UKGovernmentBEIS/inspect_ai, issue 3721. Anthropic's SDK has no such parameters."
_CLAUDE_THINKING = "The error in OpenHands/software-agent-sdk, pull request 3427"
_CLAUDE_OLD_THINKING = "Anthropic's guides to adaptive thinking and to effort, which list the models that have them"
_CLAUDE_BOTH = "Anthropic's error: `temperature` and `top_p` cannot both be specified for this model"

RULES = (
    Rule(_REASONING, ("max_tokens",), _OPENAI_SDK, _CHAT, rename="max_completion_tokens"),
    Rule(
        r"^(?!.*\b(?:gpt-|o)\d)",
        ("max_completion_tokens",),
        "Many hosts, such as DeepSeek, document only the older name and ignore the newer one",
        _CHAT,
        rename="max_tokens",
        is_for_other_hosts=True,
    ),
    *(
        Rule(models, (name,), _OPENAI_EFFORTS, when={name: refused}, value=nearest)
        for name in _EFFORTS
        for models, refused, nearest in (
            (_FIRST_GPT_5, "none", lambda _: "minimal"),
            (_O_SERIES, "none|minimal", lambda _: "low"),
            (r"\bgpt-5\.\d", "minimal", lambda _: "low"),
        )
    ),
    Rule(_REASONS_BY_DEFAULT, _SAMPLING, _OPENAI_PARAMETERS, when=dict.fromkeys(_EFFORTS, "(?!none).*")),
    *(Rule(_REASONS_IF_ASKED, _SAMPLING, _OPENAI_EFFORTS, when={name: "(?!none).+"}) for name in _EFFORTS),
    Rule(
        r"(?:^|[/:.])o(?:3(?!-mini)|4)\b|\bgpt-[5-9]\b(?!-chat)",
        ("stop",),
        "OpenAI's error: Unsupported parameter: 'stop' is not supported with this model",
    ),
    Rule(r"\bgpt-[34]", ("reasoning_effort", "reasoning", "verbosity", "text.verbosity"), _OPENAI_PARAMETERS),
    Rule(_ADAPTIVE_CLAUDE, ("temperature", "top_p", "top_k"), _CLAUDE_SAMPLING),
    Rule(
        _ADAPTIVE_CLAUDE,
        ("thinking.type",),
        _CLAUDE_THINKING,
        _MESSAGES,
        when={"thinking.type": "enabled"},
        value=lambda _: "adaptive",
    ),
    Rule(
        _ADAPTIVE_CLAUDE,
        ("thinking.budget_tokens",),
        _CLAUDE_THINKING,
        _MESSAGES,
        when={"thinking.type": "adaptive", "thinking.budget_tokens": r"[1-9]\d*"},
        rename="output_config.effort",
        value=lambda budget: choose_effort_level(int(budget)),
    ),
    Rule(_CLAUDE_TO_4_5, ("thinking",), _CLAUDE_OLD_THINKING, _MESSAGES, when={"thinking.type": "adaptive"}),
    Rule(rf"(?!claude-opus-4[-.]5){_CLAUDE_TO_4_5}", ("output_config.effort",), _CLAUDE_OLD_THINKING, _MESSAGES),
    # A top_p of 1 does nothing, so it can go whatever the model is called.
    Rule("", ("top_p",), _CLAUDE_BOTH, _MESSAGES, when={"top_p": r"1(?:\.0)?", "temperature": ".+"}),
    Rule(_CLAUDE_4_1_TO_4_6, ("top_p",), _CLAUDE_BOTH, when={"temperature": ".+"}),
    Rule(_CLAUDE_4_1_TO_4_6, ("temperature",), _CLAUDE_BOTH, when={"top_p": ".+"}),
)
"""The rules apply in order, each to what the earlier ones left."""


def adapt_request(
    api: WireApi,
    body: Object,
    provider: ProviderSettings,
    model: str,
    *,
    explicit: Collection[str] = (),
    only_explicit: bool = False,
    is_new_host: bool = False,
    is_generated: bool = False,
) -> tuple[Object, tuple[str, ...]]:
    """Return the body as this model accepts it, and a phrase for each change.

    The parameters in `explicit` were set by the user, so they may be renamed, but keep their values. `only_explicit`
    leaves all others alone. `is_new_host` says that the body was meant for another provider, and `is_generated` that
    Playhead wrote it, so that a mere renaming is not worth listing.
    """
    changes = []
    for rule in _select_rules(api.name, model.lower()):
        for name in rule.params:
            if (own := _read(body, name)) is None or not _meets_conditions(rule, body):
                continue
            is_explicit = any(f"{name}.".startswith(f"{each}.") or each.startswith(f"{name}.") for each in explicit)
            is_renaming = rule.rename and not rule.value
            if rule.is_for_other_hosts and (is_explicit or not (is_new_host or is_generated) or _is_openai(provider)):
                continue
            if not is_renaming if is_explicit else only_explicit:
                continue
            body, change = _apply(rule, body, name, own, is_explicit=is_explicit)
            if not (is_renaming and is_generated):
                changes.append(change)
    return body, tuple(changes)


@functools.lru_cache(maxsize=256)
def _select_rules(api: Api, model: str) -> list[Rule]:
    return [rule for rule in RULES if api in (rule.apis or (api,)) and re.search(rule.models, model)]


def _meets_conditions(rule: Rule, body: Object) -> bool:
    values = ((pattern, _read(body, name)) for name, pattern in rule.when.items())
    return all(re.fullmatch(pattern, "" if value is None else str(value)) for pattern, value in values)


def _is_openai(provider: ProviderSettings) -> bool:
    host = urlsplit(provider.base_url).hostname or ""
    return host.endswith(_OPENAI_HOSTS) or provider.api_key_header == AZURE_KEY_HEADER


def _apply(rule: Rule, body: Object, name: str, own: Any, *, is_explicit: bool) -> tuple[Object, str]:
    value = rule.value(own) if rule.value else own
    if rule.value and not rule.rename:
        return with_value(body, name.split("."), value), f"{name} {own} (sent as {value})"
    body, group = with_value(body, name.split("."), None), name.rpartition(".")[0]
    if group and not _read(body, group):
        body = with_value(body, group.split("."), None)
    if not rule.rename or (_read(body, rule.rename) is not None and not is_explicit):
        return body, f"{name} (left out)"
    sent = f"{rule.rename} {value}" if rule.value else rule.rename
    return with_value(body, rule.rename.split("."), value), f"{name} (sent as {sent})"


def _read(body: Object, name: str) -> Any:
    value: Any = body
    for key in name.split("."):
        value = as_object(value).get(key)
    return value
