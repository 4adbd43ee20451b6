"""Votes on calls, from the API, Python and the terminal, and what becomes of them."""

import json

import pytest

import playhead

from support.project import KEY, Client
from support.replies import chat_reply

FEEDBACK = "/api/feedback"


def ask(gateway, provider, text="Hi", *, name=None, history=(), **headers):
    provider.replies(chat_reply(f"About {text}") | ({"id": name} if name else {}))
    body = {"model": "gpt-4o", "messages": [*history, {"role": "user", "content": text}]}
    return gateway.call(body, headers={f"x-playhead-{key}": value for key, value in headers.items()}).id


def vote(gateway, id, value="down", **more):
    return Client(gateway.url).call({"id": id, "value": value, **more}, FEEDBACK)


def ids(project, *terms):
    return {each["id"] for each in project.ls(*terms)}


def votes(project, id):
    return [(each["value"], each["comment"], each["by"]) for each in project.json("show", id)["feedback"]]


def test_votes_are_filtered_and_a_changed_one_replaces_the_old(project, gateway, provider):
    bad, good, other = (ask(gateway, provider, text) for text in "abc")
    assert vote(gateway, bad, comment="Wrong", by="ada").status == 200
    vote(gateway, bad, by="ada")
    vote(gateway, good)
    vote(gateway, good, "up")
    assert votes(project, bad) == [("down", "Wrong", "ada")]
    assert votes(project, good) == [("up", None, None)]
    assert [ids(project, f"feedback:{value}") for value in ("down", "up", "*")] == [{bad}, {good}, {bad, good}]
    assert ids(project, "not:feedback:*") == {other}
    playhead.feedback(bad, "up", by="bo")
    with playhead.open_store() as store:
        assert {id: len(found) for id, found in store.feedback([bad, good, other]).items()} == {bad: 2, good: 1}
        assert store.count("feedback:*") == 2
    assert playhead.verify().ok


def test_the_providers_id_names_a_call_before_and_after_it_is_stored(project, gateway, provider):
    assert vote(gateway, "chatcmpl-AbC", comment="Early").status == 202
    id = ask(gateway, provider, name="chatcmpl-AbC")
    assert votes(project, "chatcmpl-AbC") == [("down", "Early", None)]
    assert vote(gateway, "chatcmpl-AbC", "up").json["feedback"]["record"] == id
    assert votes(project, id) == [("up", None, None)]
    ask(gateway, provider, name="chatcmpl-AbC")
    assert "several calls" in vote(gateway, "chatcmpl-AbC").json["error"]["message"]


def test_a_vote_counts_for_its_thread(project, gateway, provider):
    first = ask(gateway, provider, "the weather in Oslo")
    history = [{"role": "user", "content": "the weather in Oslo"}]
    history.append({"role": "assistant", "content": "About the weather in Oslo"})
    last = ask(gateway, provider, "tomorrow", history=history)
    ask(gateway, provider, "something else")
    vote(gateway, first)
    assert ids(project, "feedback:down") == {first}
    assert ids(project, "thread_feedback:down") == {first, last}


@pytest.mark.parametrize(
    ("given", "status"), [({"value": "meh"}, 400), ({"id": "nope"}, 404), ({"id": ""}, 404), ({"coment": "x"}, 400)]
)
def test_bad_feedback_is_refused(project, gateway, provider, given, status):
    body = {"id": ask(gateway, provider), "value": "down"} | given
    assert gateway.call(body, FEEDBACK).status == status
    assert not ids(project, "feedback:*")


def test_a_comment_is_masked_and_follows_the_capture_rules(project, gateway, provider):
    whole, bare = ask(gateway, provider), ask(gateway, provider, capture="metadata")
    ask(gateway, provider, name="chatcmpl-gone", capture="nothing")
    vote(gateway, whole, comment=f"My key is {KEY}")
    vote(gateway, bare, comment="Private")
    assert KEY not in json.dumps(votes(project, whole))
    assert votes(project, bare) == [("down", None, None)]
    assert vote(gateway, "chatcmpl-gone", comment="Private").status == 404
