"""What each host and model refuses, and what Playhead sends instead. Every row names its source."""

from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from playhead.wire.json_values import as_count, dump
from playhead.wire.model_rules import repairs
from playhead.wire.model_rules.hosts import MISTRAL_MODELS, Host
from playhead.wire.translate.params import choose_effort_level


class Rule(NamedTuple):
    """One thing that some models refuse. With no `rename`, `value` or `repair`, the parameters are left out."""

    models: str
    """A pattern that is sought in the model's name, in lower case."""
    params: tuple[str, ...]
    """Dotted names nest. With a `repair`, these are the parameters that it overrides."""
    source: str
    apis: tuple[str, ...] = ()
    """Names of APIs, or of the body formats that several share. Empty for every API."""
    hosts: tuple[Host, ...] = ()
    """Empty for every host."""
    when: Mapping[str, str] = {}
    """Patterns that parameters' values must match whole. One that is not set is empty, and a list is `[]`."""
    rename: str | None = None
    value: Callable[[Any], Any] | None = None
    """Gives the value to send, from the request's own."""
    is_required: bool = False
    """Whether `value` is sent even if the request has none."""
    is_allowlist: bool = False
    """Whether every parameter but `params` is left out."""
    repair: repairs.Repair | None = None
    is_guess: bool = False
    """Whether it is a precaution, taken only for a request that was not meant for this provider."""


_CHAT, _RESPONSES, _GEMINI = ("openai-chat",), ("openai-responses",), ("gemini",)
_MESSAGES, _CONVERSE = ("messages",), ("bedrock-converse",)
_INTERACTIONS = ("gemini-interactions",)
_CLAUDE_APIS = _MESSAGES + _CONVERSE
_SELF_HOSTED: tuple[Host, ...] = ("vllm", "ollama", "other")

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_EFFORTS = ("reasoning_effort", "reasoning.effort")
_PENALTIES = ("frequency_penalty", "presence_penalty")
_LOGITS = ("logit_bias", "logprobs", "top_logprobs")
_SAMPLING = ("temperature", "top_p", *_PENALTIES, *_LOGITS)
_LIMITS = ("max_tokens", "max_completion_tokens")
_HAS_TOOLS = {"tools": r"\[\]"}
_HAS_SCHEMA = {"response_format.type": "json_schema"}
_JSON_MODE = repairs.ask_for_json("response_format", instead={"response_format": {"type": "json_object"}})
_NO_DEVELOPER = repairs.rename_roles(("developer",), "system")


def _github(repository: str, number: int) -> str:
    return f"https://github.com/{repository}/issues/{number}"


def _profile(file: str) -> str:
    return f"pydantic-ai 2.85.0, {file}.py"


def _levels(
    models: str, levels: str, source: str, hosts: tuple[Host, ...] = (), names: tuple[str, ...] = _EFFORTS
) -> Iterator[Rule]:
    """Rows for models that have only these levels of effort. A request for some reasoning never gets none."""
    known = [_LEVELS.index(level) for level in levels.split() if level != "none"]
    lacking = "|".join(level for level in _LEVELS if level not in levels.split())

    def choose_nearest(own: str) -> str:
        return _LEVELS[min(known, key=lambda index: abs(index - _LEVELS.index(own)))]

    for name in names:
        yield Rule(models, (name,), source, hosts=hosts, when={name: lacking}, value=choose_nearest)


def _at_most(most: int) -> Callable[[Any], Any]:
    return lambda own: most if (as_count(own) or 0) > most else own


_DATE = r"(?:-\d{4}-\d\d-\d\d)?$"
_O_SERIES = r"(?:^|[/:.])o[1-9]\b"
_REASONING = rf"{_O_SERIES}|\bgpt-[5-9]\b|\bcodex-mini"
_REASONS_IF_ASKED = rf"\bgpt-5\.[124](?:-mini|-nano)?{_DATE}"
_REASONS_BY_DEFAULT = rf"^(?!.*(?:{_REASONS_IF_ASKED}|\bgpt-5-chat)).*(?:{_REASONING})"
_GPT = r"\bgpt-\d|" + _O_SERIES
_OPENAI_SDK = "OpenAI's SDK, types/chat/completion_create_params.py"
_OPENAI_PROFILE = _profile("profiles/openai")
_OPENAI_EFFORTS = "https://community.openai.com/t/1371738"

_OPENAI = (
    Rule(_REASONING, ("max_tokens",), _OPENAI_SDK, _CHAT, rename="max_completion_tokens"),
    Rule(r"\bgpt-4o(?!-2024-05)", _LIMITS, _github("enoch3712/ExtractThinker", 346), _CHAT, value=_at_most(16_384)),
    Rule(
        r"\bgpt-(?:3\.5-turbo|4-turbo|4-1106)",
        _LIMITS,
        _github("openai/openai-python", 687),
        _CHAT,
        value=_at_most(4096),
    ),
    *_levels(rf"\bgpt-5(?:-mini|-nano)?{_DATE}", "minimal low medium high", _OPENAI_EFFORTS),
    *_levels(_O_SERIES, "low medium high", _OPENAI_PROFILE),
    *_levels(rf"\bgpt-5\.1{_DATE}", "none low medium high", _OPENAI_EFFORTS),
    *_levels(r"\bgpt-5\.[2-5]-pro", "medium high xhigh", _OPENAI_PROFILE),
    *_levels(r"\bgpt-5\.[1-5]", "none low medium high xhigh", _OPENAI_EFFORTS),
    *_levels(r"\bgpt-5\.[6-9]", "none low medium high xhigh max", _OPENAI_PROFILE),
    *_levels(r"\bgpt-6(?:(?:\.\d)?-astra|\.\d-sol)", "low medium high xhigh max", _OPENAI_PROFILE),
    Rule(
        r"\bgpt-5\.[45]",
        ("reasoning_effort",),
        _github("openai/openai-openapi", 541),
        _CHAT,
        ("openai",),
        when=_HAS_TOOLS | {"reasoning_effort": "(?!none).+"},
    ),
    Rule(
        r"\bgpt-5\.6",
        ("reasoning_effort",),
        _github("BerriAI/litellm", 34569),
        _CHAT,
        ("openai",),
        when=_HAS_TOOLS,
        value=lambda _: "none",
        is_required=True,
    ),
    Rule(_REASONS_BY_DEFAULT, _SAMPLING, _OPENAI_PROFILE, when=dict.fromkeys(_EFFORTS, "(?!none).*")),
    *(Rule(_REASONS_IF_ASKED, _SAMPLING, _OPENAI_PROFILE, when={name: "(?!none).+"}) for name in _EFFORTS),
    Rule(r"(?:^|[/:.])o(?:3(?!-mini)|4)\b|\bgpt-[5-9]\b(?!-chat)", ("stop",), _github("crewAIInc/crewAI", 4149)),
    Rule(r"\bgpt-[34]", ("reasoning_effort", "reasoning", "verbosity", "text.verbosity"), _OPENAI_PROFILE),
    Rule(r"\bgpt-[34]", (), _OPENAI_PROFILE, _RESPONSES, repair=repairs.DROP_REASONING_ITEMS),
    Rule(
        _GPT,
        (
            *("top_k", "min_p", "repetition_penalty", "random_seed", "safe_prompt", "chat_template_kwargs"),
            *("thinking", "enable_thinking", "reasoning", "reasoning_format", "include_reasoning"),
            *("provider", "models", "transforms", "usage"),
        ),
        _OPENAI_SDK,
        _CHAT,
        ("openai",),
        is_guess=True,
    ),
    Rule(
        r"\bo1-(?:mini|preview)",
        (),
        _OPENAI_PROFILE,
        _CHAT,
        repair=repairs.rename_roles(("system", "developer"), "user"),
    ),
    Rule(_GPT, (), _github("agno-agi/agno", 5382), _CHAT, ("openai",), repair=repairs.fit_ids(r".{1,40}", 24)),
    Rule(_GPT, (), _github("anomalyco/opencode", 35516), repair=repairs.MERGE_ALTERNATIVES),
    Rule(_GPT, (), _github("langgenius/dify", 32894), repair=repairs.FILL_ITEMS),
)

_ADAPTIVE_CLAUDE = r"claude-(?:[a-z]+-4[-.][7-9]|[a-z]+-[5-9]|mythos)\b"
_CLAUDE_4_1_TO_4_6 = r"claude-[a-z]+-4[-.][156]\b"
_CLAUDE_4_6 = r"claude-[a-z]+-4[-.]6\b"
_CLAUDE_TO_4_5 = r"claude-(?:3|[a-z]+-4(?![-.][6-9]\b))\b"
_CLAUDE_TO_4 = r"claude-(?:3|[a-z]+-4(?![-.][1-9]\b))\b"
_CLAUDE_PROFILE = _profile("profiles/anthropic")
_CLAUDE_BOTH = _github("SalesforceAIResearch/MCP-Universe", 49)
_CLAUDE_EFFORT = ("output_config.effort",)

_ANTHROPIC = (
    Rule(_ADAPTIVE_CLAUDE, ("temperature", "top_p", "top_k"), _CLAUDE_PROFILE),
    Rule(
        _ADAPTIVE_CLAUDE,
        ("thinking.type",),
        _CLAUDE_PROFILE,
        _CLAUDE_APIS,
        when={"thinking.type": "enabled"},
        value=lambda _: "adaptive",
    ),
    Rule(
        _ADAPTIVE_CLAUDE,
        ("thinking.budget_tokens",),
        _CLAUDE_PROFILE,
        _CLAUDE_APIS,
        when={"thinking.type": "adaptive", "thinking.budget_tokens": r"[1-9]\d{0,9}"},
        rename="output_config.effort",
        value=lambda budget: choose_effort_level(int(budget)),
    ),
    Rule(
        r"claude-(?:fable|mythos|opus-5[-.][56]\b|sonnet-5[-.]6\b)",
        ("thinking",),
        _CLAUDE_PROFILE,
        _CLAUDE_APIS,
        when={"thinking.type": "disabled"},
    ),
    Rule(_CLAUDE_TO_4_5, ("thinking",), _CLAUDE_PROFILE, _CLAUDE_APIS, when={"thinking.type": "adaptive"}),
    Rule(
        r"claude-3(?![-.]7)",
        ("thinking",),
        "Anthropic's error: 'claude-3-5-haiku-20241022' does not support thinking",
        _CLAUDE_APIS,
    ),
    Rule(rf"(?!claude-opus-4[-.]5){_CLAUDE_TO_4_5}", _CLAUDE_EFFORT, _CLAUDE_PROFILE, _CLAUDE_APIS),
    *_levels(r"claude-opus-4[-.]5\b", "low medium high", _CLAUDE_PROFILE, names=_CLAUDE_EFFORT),
    *_levels(_CLAUDE_4_6, "low medium high max", _CLAUDE_PROFILE, names=_CLAUDE_EFFORT),
    Rule(
        r"claude-[a-z]+-4[-.]5\b",
        ("max_tokens",),
        _CLAUDE_PROFILE,
        value=_at_most(64_000),
        when={"thinking.budget_tokens": r"\d{0,4}|[1-5]\d{4}"},
    ),
    # A top_p of 1 does nothing, so it can go whatever the model is called.
    Rule("", ("top_p",), _CLAUDE_BOTH, _MESSAGES, when={"top_p": r"1(?:\.0)?", "temperature": ".+"}),
    Rule(_CLAUDE_4_1_TO_4_6, ("top_p",), _CLAUDE_BOTH, when={"temperature": ".+"}),
    Rule(_CLAUDE_4_1_TO_4_6, ("temperature",), _CLAUDE_BOTH, when={"top_p": ".+"}),
    Rule(
        "",
        ("metadata.user_id",),
        _github("BerriAI/litellm", 10106),
        _MESSAGES,
        when={"metadata.user_id": r"(?s).{257,}|.*@.*|\+[\d ()-]{7,}"},
        value=lambda user: sha256(dump(user)).hexdigest(),
    ),
    Rule(
        r"claude-(?:(?:fable|mythos)-5[-.][12]|(?:opus|sonnet)-5[-.][56])\b",
        ("tool_choice", "toolChoice"),
        _CLAUDE_PROFILE,
        repair=repairs.ASK_FOR_TOOL,
    ),
    Rule(
        _CLAUDE_TO_4,
        ("output_config",),
        _CLAUDE_PROFILE,
        _MESSAGES,
        repair=repairs.ask_for_json("output_config.format"),
    ),
    Rule(_CLAUDE_TO_4, (), _CLAUDE_PROFILE, _CLAUDE_APIS, repair=repairs.DROP_STRICT),
    Rule(r"claude-(?:3|(?!opus-4[-.]8)[a-z]+-4)\b", (), _CLAUDE_PROFILE, _MESSAGES, repair=repairs.HOIST_SYSTEM),
    Rule(f"{_CLAUDE_4_6}|{_ADAPTIVE_CLAUDE}", (), _github("anomalyco/opencode", 13768), repair=repairs.END_WITH_USER),
    Rule("claude", (), _github("anthropics/claude-code", 5973), repair=repairs.MERGE_ALTERNATIVES),
    Rule(
        "claude",
        (),
        _github("maximhq/bifrost", 5097),
        _CHAT + _MESSAGES,
        repair=repairs.fit_ids(r"[A-Za-z0-9_-]+", 24),
    ),
)

_GEMINI_PROFILE = _profile("profiles/google")
_BUDGET, _LEVEL = "thinkingConfig.thinkingBudget", "thinkingConfig.thinkingLevel"
_LEVEL_BUDGETS = {"minimal": 512, "low": 1024, "medium": 8192}
_NEW_GEMINI = r"gemini-[3-9]"

_GOOGLE = (
    Rule(r"gemini-(?:1|2\.0|2\.5-flash-image)|gemma-[1-3]", ("thinkingConfig",), _GEMINI_PROFILE, _GEMINI),
    Rule(
        r"gemini-2\.5",
        (_LEVEL,),
        _GEMINI_PROFILE,
        _GEMINI,
        rename=_BUDGET,
        value=lambda level: _LEVEL_BUDGETS.get(str(level).lower(), 24_576),
    ),
    Rule(
        r"gemini-[\d.]+-pro",
        (_BUDGET,),
        _GEMINI_PROFILE,
        _GEMINI,
        when={_BUDGET: r"\d\d?|1[01]\d|12[0-7]"},
        value=lambda _: 128,
    ),
    Rule(
        r"gemini-3(?:[\d.]*-pro|\.[78]-flash)",
        (_LEVEL,),
        _GEMINI_PROFILE,
        _GEMINI,
        when={_LEVEL: "(?i)minimal"},
        value=lambda _: "LOW",
    ),
    Rule(r"gemini-3-pro", (_LEVEL,), _GEMINI_PROFILE, _GEMINI, when={_LEVEL: "(?i)medium"}, value=lambda _: "HIGH"),
    Rule(
        r"gemini-(?:2\.5|3[\d.]*-pro|3\.[78]-flash)",
        ("thinking_level",),
        "https://ai.google.dev/gemini-api/docs/thinking",
        _INTERACTIONS,
        when={"thinking_level": "minimal"},
        value=lambda _: "low",
    ),
    Rule(
        r"gemini-3-pro",
        ("thinking_level",),
        _GEMINI_PROFILE,
        _INTERACTIONS,
        when={"thinking_level": "medium"},
        value=lambda _: "high",
    ),
    Rule(
        _NEW_GEMINI,
        (),
        "https://ai.google.dev/gemini-api/docs/thought-signatures",
        _INTERACTIONS,
        repair=repairs.SIGN_STEPS,
    ),
    Rule(rf"gemini-2\.5|{_NEW_GEMINI}", _PENALTIES, _github("google-gemini/cookbook", 1290), _GEMINI),
    Rule(
        r"gemini-[12]",
        ("responseMimeType",),
        _github("googleapis/python-genai", 867),
        _GEMINI,
        when=_HAS_TOOLS | {"responseMimeType": "application/json"},
        repair=repairs.ask_for_json("responseMimeType", "responseSchema", "responseJsonSchema"),
    ),
    Rule(
        _NEW_GEMINI, (), "https://ai.google.dev/gemini-api/docs/thought-signatures", _GEMINI, repair=repairs.SIGN_CALLS
    ),
    Rule(
        _NEW_GEMINI,
        (),
        "https://ai.google.dev/gemini-api/docs/thought-signatures",
        _CHAT,
        ("gemini",),
        repair=repairs.SIGN_CHAT_CALLS,
    ),
    Rule(
        "",
        (),
        "Vertex AI's error: Please use a valid role: user, model.",
        _GEMINI,
        ("vertex",),
        repair=repairs.FILL_ROLES,
    ),
    Rule("gemini", ("store", "metadata"), _github("ed-donner/agents", 45), _CHAT, ("gemini",), is_guess=True),
    Rule("gemini", ("seed", *_PENALTIES), _github("Vali-98/ChatterUI", 227), _CHAT, ("gemini",), is_guess=True),
)

_BEDROCK_PROFILE = _profile("providers/bedrock")
_OPEN_MAKERS = r"\b(?:meta|mistral|deepseek|qwen|cohere|ai21|writer|openai|google|zai|moonshotai?|xai|minimax|nvidia)\."
_NO_SCHEMA = rf"\b(?:meta|cohere|ai21|writer|xai)\.|amazon\.(?:titan|nova-(?:micro|lite|pro|premier))|{_CLAUDE_TO_4}"

_BEDROCK = (
    Rule(
        r"\b(?:qwen|zai|moonshotai|xai|minimax|nvidia|openai)\.|deepseek\.v3|devstral|magistral|ministral-3|large-3",
        ("stop",),
        _BEDROCK_PROFILE,
        _CONVERSE,
    ),
    Rule(r"\bxai\.", ("temperature", "top_p"), _BEDROCK_PROFILE, _CONVERSE),
    Rule(rf"{_OPEN_MAKERS}|amazon\.", ("top_k", "output_config", "anthropic_beta"), _BEDROCK_PROFILE, _CONVERSE),
    Rule(r"\b(?:meta|mistral|amazon|qwen|openai)\.", ("thinking",), _BEDROCK_PROFILE, _CONVERSE),
    Rule("claude", ("reasoning_effort", "reasoningConfig", "reasoning_config"), _BEDROCK_PROFILE, _CONVERSE),
    Rule(
        r"\b(?:meta|deepseek|cohere|ai21|writer)\.",
        ("toolChoice",),
        _BEDROCK_PROFILE,
        _CONVERSE,
        repair=repairs.ASK_FOR_TOOL,
    ),
    Rule(
        _NO_SCHEMA,
        ("outputConfig",),
        _BEDROCK_PROFILE,
        _CONVERSE,
        repair=repairs.ask_for_json("outputConfig.textFormat"),
    ),
    Rule(_NO_SCHEMA, (), _BEDROCK_PROFILE, _CONVERSE, repair=repairs.DROP_STRICT),
    Rule(
        r"\b(?:meta|mistral|deepseek|qwen|cohere|ai21|writer)\.",
        (),
        _BEDROCK_PROFILE,
        _CONVERSE,
        repair=repairs.drop_blocks("cachePoint", "cache points"),
    ),
    Rule(
        r"\b(?:meta|mistral|cohere|ai21|writer)\.|deepseek\.r1",
        (),
        _BEDROCK_PROFILE,
        _CONVERSE,
        repair=repairs.drop_blocks("reasoningContent", "earlier reasoning"),
    ),
    Rule(r"\bwriter\.", (), _BEDROCK_PROFILE, _CONVERSE, repair=repairs.DROP_STATUS),
)

_MISTRAL_SDK = "Mistral's SDK 3.14.0, models/chatcompletionrequest.py and the messages beside it"
_MISTRAL_PROFILE = _profile("providers/mistral")
_GREEDY = "Mistral's error 3054: top_p must be 1 when using greedy sampling"
_IS_GREEDY = {"temperature": r"0(?:\.0)?"}
_COMMON = (
    *("model", "messages", "stream", "temperature", "top_p", "max_tokens", "stop", "n", "response_format", "metadata"),
    *("tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "service_tier", *_PENALTIES),
)

_MISTRAL = (
    Rule("", ("max_completion_tokens",), _MISTRAL_SDK, _CHAT, ("mistral",), rename="max_tokens"),
    Rule("", ("seed",), _MISTRAL_SDK, _CHAT, ("mistral",), rename="random_seed"),
    Rule(
        "",
        (
            *_COMMON,
            *("random_seed", "min_tokens", "repetition_penalty", "top_k", "prediction", "prompt_mode", "guardrails"),
            *("logprobs", "top_logprobs", "prompt_logprobs", "top_prompt_logprobs"),
            *("prompt_cache_key", "watermarking", "safe_prompt"),
        ),
        _MISTRAL_SDK,
        _CHAT,
        ("mistral",),
        is_allowlist=True,
    ),
    *_levels(r"^ma?g?istral-(?:small|medium)", "none high", _MISTRAL_PROFILE, ("mistral",)),
    *_levels(r"^mistral-large-(?:4|latest)", "low medium high", _MISTRAL_PROFILE, ("mistral",)),
    Rule(
        r"^(?:ministral|codestral|devstral|pixtral|open-|mistral-large-2)",
        _EFFORTS,
        _MISTRAL_PROFILE,
        _CHAT,
        ("mistral",),
    ),
    Rule("", ("top_p",), _GREEDY, _CHAT, ("mistral",), when=_IS_GREEDY, value=lambda _: 1),
    Rule(
        "magistral|large-4",
        ("top_p",),
        _GREEDY,
        _CHAT,
        ("mistral",),
        when=_IS_GREEDY,
        value=lambda _: 1,
        is_required=True,
    ),
    Rule("", (), _MISTRAL_SDK, _CHAT, ("mistral",), repair=repairs.keep_message_fields("prefix")),
    Rule(MISTRAL_MODELS, (), _github("anomalyco/opencode", 1680), _CHAT, repair=repairs.fit_ids("[A-Za-z0-9]{9}", 9)),
    Rule(MISTRAL_MODELS, (), _github("zed-industries/zed", 37021), _CHAT, repair=repairs.ANSWER_RESULTS),
    Rule(MISTRAL_MODELS, (), _github("0xPlaygrounds/rig", 1130), _CHAT, ("mistral",), repair=repairs.END_WITH_USER),
)

_DEEPSEEK_PROFILE = _profile("providers/deepseek")
_DEEPSEEK_THINKS = r"deepseek-(?:reasoner|flash|v[4-9])"
_NOT_OFF = {"thinking.type": "(?!disabled).*"}

_DEEPSEEK = (
    Rule("", ("max_completion_tokens",), _DEEPSEEK_PROFILE, _CHAT, ("deepseek",), rename="max_tokens"),
    Rule(
        "",
        ("response_format",),
        _github("llm-exe/llm-exe", 662),
        _CHAT,
        ("deepseek",),
        when=_HAS_SCHEMA,
        repair=_JSON_MODE,
    ),
    Rule(
        _DEEPSEEK_THINKS,
        ("tool_choice",),
        _DEEPSEEK_PROFILE,
        _CHAT,
        ("deepseek",),
        when=_NOT_OFF,
        repair=repairs.ASK_FOR_TOOL,
    ),
    Rule(
        _DEEPSEEK_THINKS,
        (),
        _DEEPSEEK_PROFILE,
        _CHAT,
        ("deepseek", "openrouter", "other"),
        when=_NOT_OFF,
        repair=repairs.FILL_REASONING,
    ),
    Rule("deepseek", (), _DEEPSEEK_PROFILE, _CHAT, when={"thinking.type": "enabled"}, repair=repairs.FILL_REASONING),
    Rule("", (), _github("BerriAI/litellm", 6642), _CHAT, ("deepseek",), repair=repairs.FLATTEN, is_guess=True),
)

_QWEN = (
    Rule(
        r"^qwen3-\d+(?:\.\d)?b(?:-a\d+b)?$",
        ("enable_thinking",),
        _github("langchain4j/langchain4j", 3974),
        _CHAT,
        ("qwen",),
        when={"stream": "|False"},
        value=lambda _: False,
        is_required=True,
    ),
    Rule(
        "",
        ("tool_choice",),
        _github("QwenLM/qwen-code", 7659),
        _CHAT,
        ("qwen",),
        when={"enable_thinking": "True"},
        repair=repairs.ASK_FOR_TOOL,
    ),
)

_GROQ_SDK = "Groq's SDK 1.7.0, types/chat/completion_create_params.py and the messages beside it"

_GROQ = (
    Rule(
        "",
        (
            *_COMMON,
            *("max_completion_tokens", "seed", "store", "user", "stream_options", "functions", "function_call"),
            *("reasoning_format", "include_reasoning", "disable_tool_validation", "citation_options", "documents"),
            *("compound_custom", "search_settings", "include_domains", "exclude_domains"),
        ),
        _GROQ_SDK,
        _CHAT,
        ("groq",),
        is_allowlist=True,
    ),
    Rule("", ("service_tier",), _GROQ_SDK, _CHAT, ("groq",), when={"service_tier": "default|priority|scale"}),
    Rule(r"llama|gemma|kimi|compound", _EFFORTS, _GROQ_SDK, _CHAT, ("groq",)),
    Rule(r"qwen3-", _EFFORTS, _GROQ_SDK, _CHAT, ("groq",), when={"reasoning_effort": "(?!none|default).+"}),
    *_levels("gpt-oss", "low medium high", _GROQ_SDK),
    Rule(
        r"llama-?3|qwen3-",
        ("response_format",),
        _github("plune-ai/cairn", 36),
        _CHAT,
        ("groq",),
        when=_HAS_SCHEMA,
        repair=_JSON_MODE,
    ),
    Rule(
        "",
        (),
        _github("janhq/jan", 8136),
        _CHAT,
        ("groq",),
        repair=repairs.keep_message_fields("name", "reasoning", "function_call"),
    ),
)

_GROK_PROFILE = _profile("profiles/grok")

_XAI = (
    Rule(r"grok-(?!2)", _PENALTIES, _github("lobehub/lobehub", 8379), hosts=("xai",)),
    Rule(r"grok-(?!2|3$|.*non-reasoning)", ("stop",), _GROK_PROFILE, hosts=("xai",)),
    Rule("grok", ("logit_bias",), _github("helidon-io/helidon", 10601), hosts=("xai",)),
    Rule(
        r"grok-(?:2|3$|4$|4-|4\.20(?!-multi)|code)",
        _EFFORTS,
        _github("NousResearch/hermes-agent", 23435),
        hosts=("xai",),
    ),
    *_levels("grok-3-mini", "none low high", _GROK_PROFILE, ("xai",)),
    *_levels(r"grok-4\.3", "none low medium high", _GROK_PROFILE, ("xai",)),
    *_levels(r"grok-4\.[5-7]", "low medium high", _GROK_PROFILE, ("xai",)),
)

_COMPATIBLE = (
    Rule(
        r"^(?!.*\b(?:gpt-|o)\d)",
        ("max_completion_tokens",),
        _DEEPSEEK_PROFILE,
        _CHAT,
        ("anthropic", "gemini", "vertex", "bedrock", "qwen", "groq", "xai", "openrouter", *_SELF_HOSTED),
        rename="max_tokens",
        is_guess=True,
    ),
    *_levels("", "none low medium high", _github("ollama/ollama", 18121), ("ollama",)),
    Rule(
        r"llama|gemma[23]|mistral|qwen2",
        _EFFORTS,
        _github("Gitlawb/openclaude", 1371),
        _CHAT,
        ("ollama",),
        when={"reasoning_effort": "(?!none).+"},
    ),
    Rule(
        "",
        ("reasoning.max_tokens",),
        _github("SillyTavern/SillyTavern", 3890),
        _CHAT,
        ("openrouter",),
        when={"reasoning.effort": ".+"},
    ),
    Rule("", (), _MISTRAL_SDK, _CHAT, ("mistral",), repair=_NO_DEVELOPER),
    Rule("", (), _github("earendil-works/pi", 1048), _CHAT + _RESPONSES, ("deepseek",), repair=_NO_DEVELOPER),
    Rule(
        f"^(?!.*(?:{_GPT}|gpt-oss))",
        (),
        _github("can1357/oh-my-pi", 958),
        _CHAT,
        _SELF_HOSTED,
        repair=_NO_DEVELOPER,
        is_guess=True,
    ),
    Rule(rf"{_GPT}|claude|gemini|llama", (), _OPENAI_SDK, _CHAT, repair=repairs.DROP_REASONING_TEXT, is_guess=True),
    # A chat template goes with its model to every host.
    Rule(r"qwen|qwq", (), _github("vllm-project/vllm", 41114), _CHAT, repair=_NO_DEVELOPER),
    Rule(
        rf"qwen|qwq|gemma|minimax|{MISTRAL_MODELS}",
        (),
        _github("pydantic/pydantic-ai", 6151),
        _CHAT,
        repair=repairs.MERGE_SYSTEM,
    ),
    Rule("", (), _github("vllm-project/vllm", 41114), _CHAT, ("vllm",), repair=repairs.MERGE_SYSTEM, is_guess=True),
    Rule(
        f"gemma|{MISTRAL_MODELS}",
        (),
        _github("charmbracelet/crush", 279),
        _CHAT,
        _SELF_HOSTED,
        repair=repairs.ALTERNATE,
    ),
)

RULES = (*_OPENAI, *_ANTHROPIC, *_GOOGLE, *_BEDROCK, *_DEEPSEEK, *_QWEN, *_GROQ, *_XAI, *_COMPATIBLE, *_MISTRAL)
"""The rules apply in order, each to what the earlier ones left."""
