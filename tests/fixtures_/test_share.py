"""A shared fixture tells the shape of a call and of its failure, and nothing of its content."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import playhead
from playhead.exchange import Labels
from playhead.wire import api_for

from support.replies import chat_reply, chat_stream, question
from support.shared import real_traffic
from support.spooling import exchange, spool

LOOKUP = {"type": "function", "function": {"name": "lookup"}}
REQUIRED = ["captured_at", "endpoint", "model", "status", "retry_class", "pricing_snapshot_id", "pricing_checked_date"]
BARE = dict.fromkeys(REQUIRED)


def shared(*exchanges):
    ids = spool(*exchanges)
    with playhead.open_store() as store:
        return [playhead.share(id, store=store) for id in ids]


def test_a_rate_limit_is_shared_whole(project, provider):
    project.configure(
        """
        [providers.own]
        api = "openai"
        base_url = "UPSTREAM/v1"
        account_group = "acme"
        [routes.smart]
        targets = ["own/gpt-4o-mini"]
        strategy = "cheapest"
        [[prices]]
        model = "gpt-4o-mini"
        input = 0.15
        effective = 2026-08-27
        checked = 2026-09-10
        source = "https://example.com/pricing#chat"
    """.replace("UPSTREAM", provider.url)
    )
    error = {"error": {"code": "rate_limit_exceeded", "message": "Slow down, Acme"}}
    provider.replies(error, 429, {"retry-after": "7", "x-request-id": "req_011CP5gAeg"})
    body = question(
        [{"type": "text", "text": "Refund?"}], system="Be kind.", model="smart", tools=[LOOKUP], max_tokens=50
    )
    with project.gateway() as gateway:
        record = gateway.record(gateway.call(body, headers={"user-agent": "OpenAI/Python 3.76.1 acme/2"}).id)
    done = project.cli("share", "last")
    fixture = json.loads(done.stdout)
    assert done.stderr == ""
    assert fixture == project.json("share", "last") == playhead.share().to_dict()
    assert int(fixture.pop("alias_map"), 16) < 2**32
    assert fixture == {
        "share_version": 1,
        "captured_at": record["created_at"],
        "api": "openai-chat",
        "endpoint": "/v1/chat/completions",
        "base_url_host": "host_1",
        "sdk": "OpenAI/Python 3.76.1",
        "model": "gpt-4o-mini",
        "route_policy": "cheapest",
        "account_group": "group_1",
        "stream": False,
        "request_bytes": len(provider.requests[0].body),
        "message_count": 2,
        "message_shapes": [
            {"role": "system", "content_kind": "text", "content_chars": 8},
            {"role": "user", "content_kind": "parts", "content_chars": 7},
        ],
        "tool_count": 1,
        "tool_aliases": ["tool_1"],
        "estimated_input_tokens": 17,
        "requested_output_limit": 50,
        "outcome": "error",
        "ending": "complete",
        "status": 429,
        "error_code": "rate_limit_exceeded",
        "timeout_class": None,
        "retry_after_s": 7,
        "retry_class": "retry_with_backoff",
        "replay_class": "replay_with_small_fixture_and_backoff",
        "request_id": "req_011CP5gAeg",
        "latency_ms": round(record["timing"]["latency_ms"]),
        "chunk_count": len(record["timing"]["chunks"]),
        "answer_chars": 0,
        "tool_calls": [],
        "finish_reason": None,
        "usage_reported": False,
        "source": None,
        "retries": [],
        "pricing_snapshot_id": record["cost"]["pricing_snapshot_id"],
        "pricing_checked_date": "2026-09-10",
        "model_price_effective_date": "2026-08-27",
        "price_row": {
            "model": "gpt-4o-mini",
            "provider": None,
            "rates": {"input": "0.15"},
            "account_group": "group_1",
            "service_tier": None,
            "above_tokens": None,
            "origin": "settings",
            "source": "https://example.com/pricing",
            "version": None,
        },
        "sources": ["https://example.com/pricing"],
    }
    assert project.json("share", "--aliases", "last") == {"host_1": "127.0.0.1", "group_1": "acme", "tool_1": "lookup"}
    assert project.cli("share", "--aliases").stdout == "group_1  acme\nhost_1   127.0.0.1\n"


def test_only_public_and_allowed_names_are_shown(project):
    project.configure('[share]\nmodels = ["Big"]\nhosts = ["LLM.example.com"]\nerror_codes = ["E_BUSY"]')
    models = {
        "GPT-4o": "gpt-4o",
        "gpt-4o-acme": "model_1",
        "ft:gpt-4o-mini:acme::9x": "model_2",
        "big": "big",
        "big-2026-11-02": "big",
        "big-acme": "model_3",
    }
    assert [each.model for each in shared(*[exchange(question(model=name)) for name in models])] == [*models.values()]
    hosts = {"llm.example.com": "llm.example.com", "api.openai.com": "api.openai.com"}
    hosts |= {"api.openai.com.acme.io": "host_2", "acme.openai.azure.com": "host_3"}
    fixtures = shared(*[exchange(base_url=f"https://{host}/acme") for host in hosts])
    assert [each.base_url_host for each in fixtures] == [*hosts.values()]
    codes = {"E_BUSY": "E_BUSY", "acme_over_quota": "error_1", 503: "503", 4111111111: "error_2"}
    fixtures = shared(*[exchange(response={"error": {"code": code}}, status=503) for code in codes])
    assert [each.error_code for each in fixtures] == [*codes.values()]


def test_aliases_are_stable_and_distinct_among_concurrent_sharers(project):
    ids = spool(*[exchange(question(model=f"private-{number % 4}")) for number in range(8)])
    playhead.share(ids[0])
    with ThreadPoolExecutor(4) as pool:
        aliases = [fixture.model for fixture in pool.map(playhead.share, ids)]
    names = project.json("share", "--aliases")
    assert [names[alias] for alias in aliases] == [f"private-{number % 4}" for number in range(8)]
    assert len(set(aliases)) == 4
    project.write(".playhead/aliases.json", "{")
    assert "damaged" in project.cli("share", "last", expect=2).stderr


def test_a_source_is_kept_only_if_it_is_a_plain_public_link(project):
    private = ["http://example.com/p", "https://example.com/p?token=1", "https://ann:pw@example.com/p", "our contract"]
    private += ["https://wiki.corp.acme.com/p", "https://10.0.0.1/p", "https://wiki/p", "https://example.com:8443/p"]
    links = [*private, "https://example.com/p"]
    project.configure("".join(f'[[prices]]\nmodel = "{link}"\ninput = 1\nsource = "{link}"\n' for link in links))
    with project.gateway() as gateway:
        fixtures = [playhead.share(gateway.call(question(model=link)).id) for link in links]
    assert [(each.price_row, each.sources) for each in fixtures[:-1]] == [(None, ())] * len(private)
    assert fixtures[-1].sources == ("https://example.com/p",)


def test_negotiated_rates_and_the_multiplier_are_never_shared(project, provider):
    provider.answer = lambda request: request.reply(chat_reply("Hi", model=request.json["model"]))
    project.configure('[[prices]]\nmodel = "gpt-4o"\ninput = 1.7319\noutput = 6.4217\nchecked = 2026-09-10\n')
    settings = (project.path / "playhead.toml").read_text()
    project.write("playhead.toml", settings.replace("api_key_env", "price_multiplier = 0.6173\napi_key_env", 1))
    with project.gateway() as gateway:
        ids = [gateway.call(question(model=model)).id for model in ("gpt-4o", "gpt-4o-mini")]
    negotiated, bundled = [project.cli("share", id).stdout for id in ids]

    assert not [word for word in ("1.7319", "6.4217", "0.6173", "multiplier") if word in negotiated + bundled]
    assert json.loads(negotiated)["price_row"] is None
    assert json.loads(negotiated)["pricing_checked_date"] == "2026-09-10"
    assert json.loads(negotiated)["pricing_snapshot_id"] == project.json("show", ids[0])["cost"]["pricing_snapshot_id"]
    assert json.loads(bundled)["price_row"]["rates"]["input"] == "0.15"
    project.write("playhead.toml", settings)
    with project.gateway() as gateway:
        at_list_price = playhead.share(gateway.call(question(model="gpt-4o-mini")).id)
    assert at_list_price.pricing_snapshot_id == json.loads(bundled)["pricing_snapshot_id"]


def test_what_a_reply_says_is_kept_only_if_well_formed():
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    ids = {uuid: uuid, "ann@example.com": None, "req_1 for Ann": None, "req_" + "a" * 99: None}
    fixtures = shared(*[exchange(response_headers=(("x-request-id", id),)) for id in ids])
    assert [each.request_id for each in fixtures] == [*ids.values()]
    waits = {("retry-after-ms", "250"): 0.25, ("retry-after", "Thu, 01 Jan 1970 00:00:30 GMT"): 29.999}
    waits |= {("retry-after", text): None for text in ("nan", "-1", "4111111111111111", "soon")}
    fixtures = shared(*[exchange(response_headers=(wait,), status=429, started_us=0) for wait in waits])
    assert [each.retry_after_s for each in fixtures] == [*waits.values()]
    busy = {"error": {"status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "34s"}]}}
    [fixture] = shared(exchange(question(max_tokens=4111111111111111), busy, status=429))
    assert (fixture.retry_after_s, fixture.requested_output_limit) == (34, None)


def test_broken_answers_keep_their_shape():
    reply = chat_reply(None, tools=[("lookup", {"order": 41}), ("lookup", {}), ("invented", "{")])
    called, cut, late = shared(
        exchange(question(tools=[LOOKUP]), reply),
        exchange(question(stream=True), b"".join(chat_stream("Hel", "lo")[:2]), ending="broken"),
        exchange(response=b"", status=None, ending="unanswered", failure=("upstream_timeout", "No answer.")),
    )
    shapes = [(call.alias, call.arguments) for call in called.tool_calls]
    assert shapes == [("tool_1", "present"), ("tool_1", "empty"), (None, "invalid")]
    assert (cut.outcome, cut.answer_chars, cut.usage_reported) == ("interrupted", 5, False)
    assert (late.timeout_class, late.replay_class) == ("read", "inspect_client_side_failure")


def test_an_sdks_retries_are_linked_and_the_next_identical_call_is_not(project, gateway, provider):
    statuses = iter([429, 500, 503, 429, 200])
    provider.answer = lambda request: request.reply(chat_reply("Hi"), next(statuses), {"retry-after-ms": "1"})
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="caller-key") as client:
        with pytest.raises(openai.InternalServerError):
            client.chat.completions.create(**question())
        client.chat.completions.create(**question())
    fixtures = [playhead.share(record["id"]) for record in reversed(project.ls())]
    linked = [[retry.status for retry in each.retries] for each in fixtures]
    assert linked == [[500, 503], [429, 503], [429, 500], [200], [429]]
    before, after = fixtures[1].retries
    assert before.offset_ms < 0 < after.offset_ms
    assert before.request_bytes == len(provider.requests[0].body)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("first", "second", "later_s", "linked"),
    [
        ({"idempotency-key": "a"}, {"idempotency-key": "a"}, 1, True),
        ({"idempotency-key": "a"}, {"idempotency-key": "b"}, 1, False),
        ({"x-stainless-retry-count": "0"}, {"x-stainless-retry-count": "1"}, 600, False),
        ({"x-stainless-retry-count": "0"}, {"x-stainless-retry-count": "1", "user": "bob"}, 1, False),
        ({}, {}, 1, False),
    ],
)
def test_a_try_is_linked_only_to_its_own_callers_marked_retry(first, second, later_s, linked):
    def attempt(marks, seconds):
        headers = tuple(pair for pair in marks.items() if pair[0] != "user")
        started_us = int(time.time() + seconds) * 1_000_000
        return exchange(
            status=500, request_headers=headers, labels=Labels(user=marks.get("user")), started_us=started_us
        )

    assert [bool(each.retries) for each in shared(attempt(first, 0), attempt(second, later_s))] == [linked] * 2


@pytest.mark.slow
def test_all_real_traffic_shares_and_keeps_the_contract(project):
    cases = real_traffic()
    fixtures = shared(*[
        exchange(
            case["request_body"].encode(),
            case["response_body"].encode(),
            api=api_for(case["path"]).name,
            base_url=f"https://{case['host']}",
            path=case["path"],
            status=case["status"],
            response_headers=tuple(case["response_headers"].items()),
        )
        for case in cases
    ])  # fmt: skip
    assert [fault for each in fixtures for fault in playhead.check_shared(each)] == []
    assert [each.status for each in fixtures] == [case["status"] for case in cases]
    assert [alias for alias in project.json("share", "--aliases") if alias.startswith(("error", "finish"))] == []


def test_the_check_lists_every_fault_with_its_place(project):
    project.write("all/deep/bare.json", "\ufeff" + json.dumps(BARE, indent=2).replace("\n", "\r\n"))
    (project.path / "all/powershell.JSON").write_text(json.dumps(BARE), encoding="utf-16")
    assert project.json("share", "--check", "all") == {"ok": True, "files": 2, "faults": []}
    hidden = '"a": [{"API-Key": 1, "b c": {"customerId": {"EMAIL": 2}}}], "a": null, "prompt_tokens": 3}'
    project.write("bad.json", json.dumps(dict.fromkeys(REQUIRED[1:]))[:-1] + ", " + hidden)
    assert project.cli("share", "--check", "all", "bad.json", expect=1).stdout.splitlines() == [
        "bad.json: $.captured_at is required, though it may be null",
        'bad.json: $.a[0]["API-Key"] is a forbidden key',
        'bad.json: $.a[0]["b c"].customerId is a forbidden key',
        'bad.json: $.a[0]["b c"].customerId.EMAIL is a forbidden key',
    ]
    for key in ("authorization", "api_key", "prompt", "response_body", "email", "customer_id", "messages"):
        assert playhead.check_shared(BARE | {"x": ({key.title(): None},)}) == [
            f"$.x[0].{key.title()} is a forbidden key"
        ]


@pytest.mark.parametrize(
    ("text", "fault"),
    [("", "not valid JSON"), ('{"a": NaN}', "not valid JSON"), ("[]", "not a JSON object"), ("[" * 10**5, "nested")],
    ids=["empty", "nan", "array", "deep"],
)
def test_a_file_that_is_no_json_object_fails_the_check(project, text, fault):
    assert fault in project.cli("share", "--check", project.write("a.json", text), expect=1).stdout


@pytest.mark.parametrize(
    "args", ["", "a b", "last", "--check", "--check gone.json", "--check .", "--check --aliases a"]
)
def test_wrong_use_exits_with_2_and_writes_no_data(project, args):
    assert project.cli("share", *args.split(), expect=2).stdout == ""
