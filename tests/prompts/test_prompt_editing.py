import json

import pytest

from playhead.prompts.request_edits import replace_system, rerender
from playhead.prompts.template import parse_template
from playhead.wire import APIS
from playhead.wire.editing import locate_request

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
    return located(api, api.with_defaults(api.with_messages(own, template.render(VARIABLES)), template.params))


def located(api, body):
    return locate_request(api, json.dumps(body).encode())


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
    edited, use = rerender(request(api, OLD), old.use(VARIABLES), old, new)
    assert api.read_request("", edited.value) == api.read_request("", request(api, text).value)
    assert use == new.use(VARIABLES)


def test_an_edit_touches_only_the_text_that_it_names(api):
    original = request(api, OLD)
    assert original.apply(original.find_replacements("Old", "New")).body == request(api, OLD.replace("Old", "New")).body
    assert not original.find_replacements("When", "How")


def test_the_system_prompt_is_replaced_or_added(api):
    for original in (request(api, OLD), located(api, {api.history_key: OWN[api.name][api.history_key]})):
        before, after = (api.read_request("", each.value) for each in (original, replace_system(original, "New.")))
        assert after.system == "New."
        assert after.messages[1:] == tuple(message for message in before.messages if message.role != "system")
