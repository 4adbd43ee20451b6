"""`show` and `ls` say how an answer came about."""

import re
import threading

import pytest
from rich.cells import cell_len

from support.replies import anthropic_reply, chat_reply, question

SETTINGS = """
[routes.smart]
targets = ["openai/small", "anthropic/large"]

[[prices]]
model = "large"
input = "3"
output = "15"
effective = 2020-01-01
"""


@pytest.fixture
def recipe(project, provider):
    """A registry prompt that fails over to another API, whose answer is cut short and comes without usage."""
    project.configure(SETTINGS)
    project.write("prompts/refund.md", "---\nversion: 3\n---\nHelp with order {{ order }}.")
    answer = anthropic_reply("It is on", model="large", stop="max_tokens") | {"usage": None}
    provider.answer = lambda request: request.reply(answer) if "messages" in request.path else request.reply({}, 503)
    with project.gateway() as gateway:
        use = {"prompt": "refund", "variables": {"order": 41}}
        assert gateway.call(question(model="smart", seed=1, playhead=use)).status == 200


@pytest.mark.parametrize("columns", [80, 120])
def test_show_gives_the_whole_recipe(project, recipe, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    header = project.cli("show", "last").stdout.split("\n\n")[0]
    for fact in [
        "prompt      refund@3, template ",
        "variables   order=41\n",
        "route       smart: failover\n",
        "attempts    openai/small: 503",
        "            anthropic/large: 200",
        "translated  from openai-chat to anthropic-messages\n",
        "dropped     seed",
        " out, estimated\n",
        "per million tokens: $3 input, $15 output",
        "large in your settings",
        "effective 2020-01-01",
        "0.00 not_truncated@",
        "passed non_empty@",
    ]:
        assert fact in header
    assert max(map(cell_len, header.splitlines())) <= columns


def test_ls_names_the_prompt_and_route_and_marks_estimates(project, recipe, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    _, line = project.cli("ls").stdout.splitlines()
    assert "refund@3" in line and "smart ×2" in line and "~$0.000" in line and "0.67" in line


def test_a_score_that_is_still_to_come_is_shown_as_pending(project, provider):
    project.configure('[[evaluators]]\nname = "polite"\ntype = "judge"\nrubric = "The answer is polite."\n')
    looked = threading.Event()

    def answer(request):
        if b"polite" in request.body:
            looked.wait(30)
        request.reply(chat_reply("Hi"))

    provider.answer = answer
    with project.gateway() as gateway:
        gateway.call(question())
        shown, listed = project.cli("show", "last").stdout, project.cli("ls").stdout
        looked.set()
    assert re.search(r"no score polite@\w+: pending", shown)
    assert "…" in listed


def test_show_says_why_a_cost_is_unknown(project, gateway):
    gateway.call(question(model="unheard-of"))
    assert "cost        unknown, as this model had no price" in project.cli("show", "last").stdout
