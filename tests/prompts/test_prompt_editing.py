import pytest

from playhead.prompts.request_edits import rerender, with_defaults, with_edit, with_messages, with_system
from playhead.prompts.template import parse_template
from playhead.wire import APIS

OWN = {
    "openai-chat": {"messages": [{"role": "user", "content": "Why?"}]},
    "openai-responses": {"instructions": "Own.", "input": "Why?"},
    "anthropic-messages": {
        "system": [{"type": "text", "text": "Own.", "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "Why?"}],
    },
    "gemini": {"system_instruction": {"parts": [{"text": "Own."}]}, "contents": [{"parts": [{"text": "Why?"}]}]},
}
VARIABLES = {"q": "Why?"}
OLD = "---\ntemperature: 0.2\ntop_p: 0.5\nmax_tokens: 5\n---\nsystem:\nOld.\nuser:\n{{ q }}"

pytestmark = pytest.mark.parametrize("api", [APIS[name] for name in OWN], ids=OWN)


def request(api, text):
    template = parse_template("p", text)
    own = api.with_param(OWN[api.name], "max_tokens", 99)
    return with_defaults(api, with_messages(api, own, template.render(VARIABLES)), template.params)


@pytest.mark.parametrize(
    "text",
    [
        "---\ntemperature: 1\nmax_tokens: 7\n---\nsystem:\nNew.\nuser:\nQ: {{ q }}",
        "user:\nA\nassistant:\nB\nuser:\n{{ q }}",
        "New.",
    ],
)
def test_rerendering_gives_the_request_that_the_new_file_would_have_made(api, text):
    old, new = parse_template("p", OLD), parse_template("p", text)
    _, body, use = rerender(api, "", request(api, OLD), old.use(VARIABLES), old, new)
    assert api.read_request("", body) == api.read_request("", request(api, text))
    assert use == new.use(VARIABLES)


def test_an_edit_touches_only_the_system_prompt(api):
    assert with_edit(api, request(api, OLD), "Old", "New") == request(api, OLD.replace("Old", "New"))
    assert with_edit(api, request(api, OLD), "Why", "How") is None


def test_the_system_prompt_is_replaced_or_added(api):
    for body in (request(api, OLD), {api.history_key: OWN[api.name][api.history_key]}):
        before, after = (api.read_request("", each) for each in (body, with_system(api, body, "New.")))
        assert after.system == "New."
        assert after.messages[1:] == tuple(message for message in before.messages if message.role != "system")
