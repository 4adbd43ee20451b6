import base64
import json
import random
from datetime import UTC, datetime

import pytest

import playhead
from playhead.exchange import Labels, Origin
from playhead.filters import FIELDS, parse_filter
from playhead.record import Source

from support.replies import chat_reply, chat_stream, question
from support.spooling import exchange, spool


@pytest.fixture
def store():
    with playhead.open_store() as store:
        yield store


def found(store, filter):
    return [record.id for record in store.find(filter, summary=True)]


def at(day, hour=12):
    return int(datetime(2026, 3, day, hour, tzinfo=UTC).timestamp()) * 1_000_000


PHRASES = [
    ("Where is my REFUND?", '"my refund"', '"refund my"'),
    ("Un café très crémeux", '"CAFE tres"', "caf"),
    ("Cafe\u0301 noir", "café", "noire"),
    ("Die Straße in Łódź, İstanbul", '"strasse in lodz istanbul"', "strase"),
    ("ΟΔΌΣ Αθηνάς", '"οδος αθηνας"', "οδο"),
    ("Где мой ВОЗВРАТ", "возврат", "врат"),
    ("我想申请退款谢谢", "退款", "款退"),
    ("返金をお願いします。ｶﾞｲﾄﾞ", "ガイド", "カイト"),
    ("用Python写代码", "python", "代写"),
    ("환불을 요청합니다", "환불", "불환"),
    ("ฉันต้องการคืนเงิน", "คืนเงิน", "เงินคืน"),
    ("ຂອບໃຈຫຼາຍໆ", "ຂອບໃຈ", "ໃຈຂອບ"),
    ("ខ្ញុំចង់បានប្រាក់", "ប្រាក់", "បានចង់"),
    ("ကျေးဇူးတင်ပါတယ်", "ကျေးဇူး", "ပါတင်"),
    ("मुझे किताब चाहिए।", '"किताब चाहिए"', "कातिब"),
    ("أُرِيدُ اسْتِرْدَادَ المال؟", '"اريد استرداد المال"', "رداد"),
    ("שָׁלוֹם עולם", "שלום", "של"),
    ("shipped🚀today ❤️ 👍🏽", "🚀 ❤ 👍 today", "🎉"),
    ("Ｆｕｌｌ ﬁle of Acme™", '"full file of acme"', "fil"),
    ("**We can’t** refund — see `policy_v2`", '"We can\'t refund - see policy v2"', '"can refund"'),
    ("soft\u00adware\nupdate", '"software update"', "ware"),
    ("Reimbursement is due", "reimburs*", "imburs*"),
    ("cats NEAR dogs AND (birds)", '"NEAR dogs AND (birds"', '"cats OR fish"'),
]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("text", "hit", "miss"), PHRASES, ids=range(len(PHRASES)))
def test_a_phrase_is_found_in_any_script_however_it_is_typed(store, text, hit, miss):
    unescaped = json.dumps(question(text), ensure_ascii=False).encode()
    holders = spool(exchange(text), exchange(unescaped), exchange(response=text))
    spool(exchange())
    assert found(store, hit) == holders[::-1]
    assert found(store, miss) == []


def test_a_phrase_split_over_a_streams_events_is_found(gateway, provider, store):
    provider.streams(chat_stream("Ref", "unds take", " five da", "ys."))
    id = gateway.call(question(stream=True)).id
    assert found(store, '"refunds take five days"') == [id]


def test_every_turn_that_resends_a_message_is_found(store):
    history = [{"role": "user", "content": f"word{n}"} for n in range(30)]
    turns = spool(*[exchange({"messages": history[: n + 1]}) for n in range(30)])
    assert found(store, "word27") == turns[:26:-1]
    assert found(store, "word0 not:word2") == turns[1::-1]


def test_tool_calls_results_reasoning_and_errors_are_searched(store):
    result = {"role": "tool", "content": json.dumps({"note": "first\nZürich"})}
    native = {"role": "assistant", "content": [{"type": "tool_use", "input": {"order": 90417}}]}
    thinking = chat_reply("Yes")
    thinking["choices"][0]["message"]["reasoning_content"] = "pondering deeply"
    calls = {
        '"first zurich"': exchange({"messages": [result]}),
        "90417": exchange({"messages": [native]}),
        'lookup "two köln"': exchange(response=chat_reply(None, tools=[("lookup", {"city": "two\nKöln"})])),
        "pondering": exchange(response=thinking),
        '"slow down"': exchange(response={"error": {"message": "Please slow down."}}, status=429),
    }
    spool(*calls.values())
    assert {words: found(store, words) for words in calls} == {words: [call.id] for words, call in calls.items()}


def test_bodies_that_are_not_strict_json_are_searched(store):
    bodies = [question("needle \ud83d", top_p=float("nan")), b'{"messages": [{"content": "a needle', b"a \xff needle"]
    assert spool(*map(exchange, bodies))[::-1] == found(store, "needle")


def test_keys_roles_and_encoded_data_are_not_text(store):
    data = base64.b64encode(random.Random(1).randbytes(3000)).decode() + "/inside/" + "A" * 200
    [id] = spool(exchange(f"before {data} after"))
    assert [found(store, word) for word in ("messages", "content", "user", "assistant", "inside")] == [[]] * 5
    assert found(store, "before after") == [id]


@pytest.mark.parametrize("term", ["...", "*", "x" * 500])
def test_a_term_with_nothing_to_search_for_is_refused_at_the_call(store, term):
    with pytest.raises(playhead.FilterError, match="nothing to search for"):
        store.find(term)


FILTERS = """
    model:gpt-5* model:GPT-5-mini model:*-2026 model:smart model:g_t* provider:local api:openai-* api:gemini
    outcome:ok outcome:error outcome:cancelled error:rate_limit* is:replay is:internal is:call is:stream is:masked
    id:a id:A1 id:*2 replay_of:a1 trace:abc prompt:support version:v3 scenario:billing scenario:Bill* tag:gold*
    tag:golden tag:50%* tag:*%* session:s1 session:* user:Ann user:ann user:A*n user:a_n release:r/1* release:*/1
    status:429 status:4xx status>=400 status<300 status>200 score<0.5 cost>0.01 latency>1s latency<=1ms
    tokens>100 tokens:30 since:2026-03-02 until:2026-03-02 day:2026-03-02 finding:f1
    source:vcrpy source:HAR source:* source:o*
    tool:lookup tool:* tool:l*p tool_error:* is:tool_error failed:* failed:not_truncated finish:length finish:STOP
    finish:tool* metadata.plan:free metadata.plan:* metadata.Plan:free metadata.plan:*e%
""".split()  # noqa: SIM905


@pytest.mark.slow
def test_the_store_and_a_filter_agree_on_every_field(store):
    labels = Labels(scenario="billing", session="s1", user="Ann", release="r/1", tags=("golden", "50%"), trace_id="abc")
    limited = {"error": {"code": "rate_limit_exceeded", "message": "Slow down"}}
    calls = [
        exchange(question(model="gpt-5-Mini"), id="a1", started_us=at(1), labels=labels, requested_model="smart"),
        exchange(response=chat_reply("Hi", model="big-2026", usage=(100, 50)), id="a2", started_us=at(2, 0)),
        exchange(response=limited, status=429, id="b1", started_us=at(2, 23), provider="local", latency_us=2_000_000),
        exchange(question(stream=True), b"", status=None, ending="abandoned", started_us=at(3, 0), latency_us=None),
        exchange(started_us=at(4), request_masked=True, labels=Labels(user="ann", tags=("500",))),
        exchange(started_us=at(5), origin=Origin(kind="replay", replay_of="a1")),
        exchange(started_us=at(6), origin=Origin(kind="internal")),
        exchange(started_us=at(7), source=Source(format="vcrpy")),
        exchange(started_us=at(8), source=Source(format="otlp", rebuilt=True, live=True)),
        exchange(question(metadata={"plan": "free"}), chat_reply("", tools=[("lookup", {})]), started_us=at(9)),
        exchange(response=chat_reply("Cut", finish="length"), started_us=at(10)),
    ]
    records = [store.get(id) for id in spool(*calls)[::-1]]
    untried = {name for name in FIELDS if not any(term.startswith(name) for term in FILTERS)}
    assert untried <= {"zone", "thread", "request", "answer", "feedback", "thread_feedback"}  # A record cannot tell.
    for source in ["", *FILTERS, *(f"not:{term}" for term in FILTERS), "user:Ann day:2026-03-01 not:status:429"]:
        filter = parse_filter(source)
        listed = [record for record in records if record.kind == "call" or filter.includes_hidden]
        expected = [record.id for record in listed if filter.matches(record)]
        assert (source, found(store, source), store.count(source)) == (source, expected, len(expected))
