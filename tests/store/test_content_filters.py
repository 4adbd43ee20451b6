import json
from pathlib import Path

import pytest

import playhead
from playhead.db import delete, exchanges, pruned_lineage, scores
from playhead.exchange import CallerRequest
from playhead.filters import parse_filter
from playhead.filters.parse import format_filter
from playhead.record import Score
from playhead.store.folder import prepare
from playhead.store.snapshots import Snapshots, make_snapshot

from support.replies import anthropic_reply, chat_reply, gemini_reply, question, responses_reply
from support.spooling import exchange, spool

ANTHROPIC = {"api": "anthropic-messages", "path": "/v1/messages"}
GEMINI = {"api": "gemini", "path": "/v1beta/models/m:generateContent"}
RESPONSES = {"api": "openai-responses", "path": "/responses"}


@pytest.fixture
def store():
    with playhead.open_store() as store:
        yield store


def found(store, filter):
    ids = {record.id for record in store.find(filter, summary=True)}
    assert store.count(filter) == len(ids)
    return ids


def calls_by(store, by):
    return {group.key: group.calls for group in store.stats(by=by).groups}


def after_tools(*results, then=()):
    """A chat request that brings back the results of the tools t0, t1 and so on."""
    asked = chat_reply(None, tools=[(f"t{n}", {}) for n in range(len(results))])["choices"][0]["message"]
    answers = [{"role": "tool", "tool_call_id": f"call_{n}", "content": text} for n, text in enumerate(results)]
    return {"model": "m", "messages": [*question()["messages"], asked, *answers, *then]}


@pytest.mark.parametrize("others", [0, 1000])
def test_a_search_keeps_to_its_side(store, others):
    spool(*(exchange("Returns take 90 days?", "See my invoice.") for _ in range(others)))
    asked, answered = spool(exchange("Where is my invoice?", "It is late."), exchange("How long?", "About 90 days."))
    assert found(store, 'request:"my invoice"') == found(store, ["request:my invoice"]) == {asked}
    assert found(store, 'answer:"90 days"') == found(store, "answer:DAY*") == {answered}
    assert found(store, "not:answer:invoice not:request:long") == {asked}
    assert len(found(store, 'request:"90 days"')) == others
    assert calls_by(store, "answer:90 days") == {"yes": 1, "no": others + 1}
    assert calls_by(store, "request")["How long?"] == calls_by(store, "answer")["It is late."] == 1


def test_a_finish_has_one_name_in_every_api(store):
    cut = spool(
        exchange(response=chat_reply("A", finish="length")),
        exchange(response=anthropic_reply("A", stop="max_tokens"), **ANTHROPIC),
        exchange({"contents": []}, gemini_reply("A", finish="MAX_TOKENS"), **GEMINI),
    )
    ended = spool(exchange(response=anthropic_reply("A"), **ANTHROPIC), exchange({}, responses_reply("A"), **RESPONSES))
    spool(exchange(response={"error": {"message": "Down"}}, status=500))
    assert (found(store, "finish:length"), found(store, "finish:stop")) == (set(cut), set(ended))
    assert found(store, "finish:MAX_TOKENS") == set(cut[1:])
    assert calls_by(store, "finish") == {"length": 3, "stop": 2, None: 1}


def test_a_call_with_several_tools_is_in_each_group_and_once_in_the_total(store):
    both, one, _ = spool(
        exchange(response=chat_reply(None, tools=[("lookup", {}), ("refund", {}), ("lookup", {"id": 2})])),
        exchange(response=chat_reply(None, tools=[("refund", {})])),
        exchange(question("Use lookup", tools=[{"type": "function", "function": {"name": "lookup"}}])),
    )
    assert (found(store, "tool:lookup"), found(store, "tool:*")) == ({both}, {both, one})
    assert calls_by(store, "tool") == {"refund": 2, "lookup": 1, None: 1}
    assert store.stats(by="tool").total == store.stats().total
    assert store.recent_values("tool")[0] == "refund"


ERRORS = [
    *("Error: no such order", "ERROR 503", "Error executing tool t0: gone", "requests.ConnectionError: refused"),
    *("An error occurred while running the tool. Please try again.", "Traceback (most recent call last):\n  File"),
    *('{"error": "not found"}', '{"error": {"code": 4}}', '{"isError": true}', '{"status": "error"}'),
    *('{"success": false}', '{"result": "Error: gone"}', "Bad id\n\nFix the errors and try again."),
]
RESULTS = [
    *("", "No error was found.", "Errors: 0", "Error handling is covered in chapter 3.", "Exceptions apply to sales."),
    *(
        '{"error": null, "id": 1}',
        '{"error": false}',
        '{"error": 0.02}',
        '{"rows": [{"error": "x"}]}',
        '{"status": []}',
    ),
]


def test_errors_are_told_from_results_where_the_api_has_no_mark(store):
    ids = dict(zip(spool(*(exchange(after_tools(text)) for text in ERRORS + RESULTS)), ERRORS + RESULTS, strict=True))
    assert {ids[id] for id in found(store, "is:tool_error")} == set(ERRORS)


def test_an_error_belongs_to_the_call_that_brings_it_back_and_names_its_tool(store):
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "u", "name": "lookup", "input": {}}]}
    result = {"type": "tool_result", "tool_use_id": "u", "content": "Gone", "is_error": True}
    items = [{"type": "function_call", "call_id": id, "name": id, "arguments": "{}"} for id in ("find", "list")]
    items += [{"type": "function_call_output", "call_id": "find", "output": "Error: gone"}]
    later = [{"role": "assistant", "content": "Sorry."}, {"role": "user", "content": "Error: you are wrong"}]
    chat, marked, *_ = spool(
        exchange(after_tools("Fine", "Error: gone")),
        exchange({"messages": [use, {"role": "user", "content": [result]}]}, anthropic_reply("Sorry"), **ANTHROPIC),
        exchange({"input": items}, responses_reply("Sorry"), **RESPONSES),
        exchange(after_tools("Error: gone", then=later)),
    )
    assert (found(store, "tool_error:t*"), found(store, "tool_error:lookup")) == ({chat}, {marked})
    assert calls_by(store, "tool_error") == {"t1": 1, "lookup": 1, "find": 1, None: 1}
    assert calls_by(store, "is:tool_error") == {"yes": 3, "no": 1}


def test_metadata_of_any_shape_is_found_as_it_was_written(store):
    long = "".join(map(chr, range(0x20000, 0x20000 + 900)))
    metadata = {"userTier": "Gold plan", "a b:c": "x", "n": 42, "on": True, "org": {"id": "o1"}, "ab": ["p", "q"]}
    metadata |= {"k" * 128: long, "k" * 129: "v", "nul\0": "\0", "none": None}
    translated = CallerRequest(api="openai-chat", path="/", body=json.dumps(question(metadata={"n": "7"})).encode())
    odd, routed, labelled, _ = spool(
        exchange(question(metadata=metadata)),
        exchange(response=anthropic_reply("A"), asked=translated, **ANTHROPIC),
        exchange({"contents": [], "labels": {"team": "red"}}, gemini_reply("A"), **GEMINI),
        exchange(question(metadata="no object")),
    )
    terms = 'metadata.userTier:"Gold plan" metadata."a b:c":x metadata.n:42 metadata.on:true metadata.org.id:o1'
    terms += f" metadata.ab:q not:metadata.usertier:* not:metadata.none:* metadata.{'k' * 128}:{long}"
    assert found(store, terms) == found(store, format_filter(terms)) == {odd}
    assert parse_filter(terms).matches(store.get(odd))
    assert found(store, ["metadata.userTier:Gold plan"]) == found(store, ["metadata.n:42 metadata.on:true"]) == {odd}
    assert (found(store, "metadata.n:7"), found(store, "metadata.team:red")) == ({routed}, {labelled})
    assert calls_by(store, "Metadata.userTier") == {"Gold plan": 1, None: 3}
    assert calls_by(store, 'metadata."a b:c"') == {"x": 1, None: 3}
    assert calls_by(store, 'metadata."a b:c":x') == {"yes": 1, "no": 3}
    assert store.recent_values("metadata")[:2] == ["team", "n"]


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("metadata:free", "metadata.KEY:VALUE"),
        ("metadata.plan:", "needs a value"),
        ("metadata.n>3", "cannot be compared"),
        (f"metadata.{'k' * 129}:v", "128 bytes"),
        ("refund answer:...", "nothing to search for"),
    ],
)
def test_a_term_that_cannot_work_gets_advice(term, advice):
    with pytest.raises(playhead.FilterError, match=advice):
        parse_filter(term)


def scored(settings, *pairs):
    """Write the settings, and spool pairs of a request and an answer under them."""
    Path("playhead.toml").write_text(settings, encoding="utf-8")
    with playhead.open_store() as store:
        prepare(store.settings)
        snapshot = Snapshots(store.settings.store_path).keep(make_snapshot(store.settings))
    return spool(*(exchange(*pair, snapshot=snapshot) for pair in pairs))


POLICY = '[[evaluators]]\nname = "policy"\ntype = "contains"\nterms = ["policy"]\n'


def test_failed_follows_later_scores_and_a_reindex():
    bad, good = scored(POLICY, ("Hi", "No."), ("Hi", "See the policy."))
    with playhead.open_store() as store:
        assert found(store, "failed:policy") == {bad}

        def judge(id, **result):
            with store.database.writing() as connection:
                seq, _ = exchanges.identify(connection, id)
                scores.put(connection, seq, [Score(name="judge:is kind", version="1", **result)])

        judge(good, score=0.0, passed=False)
        judge(bad, reason="The judge did not answer.")
        for _ in range(2):
            assert found(store, 'failed:"judge:is kind"') == {good}
            assert calls_by(store, "failed") == {"policy": 1, "judge:is kind": 1}
            store.reindex()
        judge(good, score=1.0, passed=True)
        assert found(store, "failed:*") == {bad}


def test_an_evaluator_can_be_limited_by_content():
    where = "where = 'metadata.plan:pro request:invoice not:answer:invoice finish:stop'\n"
    pro = question("My invoice?", metadata={"plan": "pro"})
    wanted, *_ = scored(POLICY + where, (pro, "No."), (pro, "An invoice."), ("My invoice?", "No."))
    with playhead.open_store() as store:
        assert found(store, "failed:policy") == {wanted}
    with pytest.raises(playhead.SettingsError, match="cannot use failed"):
        scored(POLICY + "where = 'failed:*'\n")


def test_forget_takes_content_terms_and_keeps_none_of_their_words(store):
    hers = question(metadata={"customer": "Quokka"})
    pruned, _, _, kept = spool(exchange(hers), exchange(hers), exchange("Hi", "A wombat."), exchange("A wombat?"))
    assert store.count() == 4
    with store.database.writing() as connection:
        pruned_lineage.add(connection, [1], ())
        delete.erase(connection, [1], "pruned")

    playhead.forget("metadata.customer:QUOKKA", store=store)
    with pytest.raises(playhead.RecordNotFound, match="forgotten"):
        store.get(pruned)
    playhead.forget("answer:wombat", store=store)

    assert found(store, "") == {kept}
    files = [file for file in store.settings.store_path.rglob("*") if file.is_file()]
    assert [file for file in files if b"quokka" in file.read_bytes().lower()] == []
