"""Headers, paths, streamed arguments and thinking, places in JSON, and the values of marked tools."""

import contextlib
import json
from collections import OrderedDict, deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import playhead
from playhead.client.tool_values import describe, rebuild
from playhead.conversation import Conversation, Reasoning, Text
from playhead.exchange import PromptUse
from playhead.fixtures.tool_results import FILE_NAME, read_results, write_results
from playhead.gateway.credentials.aws_caller import in_callers_region
from playhead.prompts.header import KEY_VARIABLE, decode_identity, encode_identity
from playhead.prompts.template import parse_template
from playhead.settings import ProviderSettings, load_settings
from playhead.spans import ToolResults
from playhead.wire import APIS
from playhead.wire.apis.gemini_arguments import join_streamed_calls
from playhead.wire.failures import read_error
from playhead.wire.inline_reasoning import InlineThinking, split_inline_reasoning
from playhead.wire.json_source import read_json
from playhead.wire.retry import LONGEST_WAIT_S, parse_retry_after
from playhead.wire.vertex import choose_path

from fuzz.mutation import body, damaged, mutated, odd
from fuzz.traffic import CALLS, CHAT, FAILURE


def odd_text(rng, text):
    return damaged(rng, text.encode()).decode("latin-1")


def test_any_prompt_header_is_malformed_or_says_what_was_sent(fuzz, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "a key")
    settings, template = load_settings(), parse_template("p", "Hello {{ name }}")

    def case(rng):
        variables = json.dumps({"name": str(odd(rng, "")).encode(errors="replace").decode()}).encode()
        use = PromptUse(name="p", version="1", template_hash=template.hash, variables=variables)
        header = encode_identity(template, use, [], settings)
        assert decode_identity(header, Conversation, settings).use == use
        with contextlib.suppress(ValueError):
            assert decode_identity(odd_text(rng, header), Conversation, settings).use == use

    fuzz(case, quick=30)


def test_any_wait_that_a_provider_names_is_within_bounds(fuzz):
    def case(rng):
        value = odd_text(rng, rng.choice(["2.5", "Sat, 14 Mar 2026 09:30:00 +0100"]))
        headers = ((rng.choice(["retry-after", "retry-after-ms"]), value),)
        wait = parse_retry_after(headers, read_error(mutated(rng, FAILURE["error"])), 1_773_470_000)
        assert wait is None or 0 <= wait <= LONGEST_WAIT_S

    fuzz(case, quick=100)


def test_no_signature_key_or_path_leads_to_another_host(fuzz):
    aws = ProviderSettings(api="bedrock", base_url="https://{region}.aws.test")
    vertex = ProviderSettings(
        api="gemini", hosted_by="google", base_url="https://vertex.test", project="p", location="l"
    )
    signed = "AWS4-HMAC-SHA256 Credential=A/20260314/eu-west-1/bedrock/aws4_request, SignedHeaders=host, Signature=ab"
    keys = [signed, "Bearer bedrock-api-key-LzIwMjYwMzE0L2V1LXdlc3QtMS9iZWRyb2NrLw"]
    paths = ["/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Ap%2Fm/converse"]
    paths += ["/v1/projects/a/locations/b/publishers/google/models/m:generateContent?alt=sse"]

    def case(rng):
        headers, path = (("authorization", odd_text(rng, rng.choice(keys))),), odd_text(rng, rng.choice(paths))
        with contextlib.suppress(playhead.PlayheadError):
            url = urlsplit(in_callers_region(aws, headers, path).base_url)
            assert (url.hostname.partition(".")[2], url.path) == ("aws.test", "")
        api = APIS[rng.choice(["gemini", "gemini-interactions", "anthropic-messages"])]
        assert choose_path(api, vertex, "/" + path[1:], own_path=path).startswith("/")

    fuzz(case, quick=100)


def test_streamed_arguments_are_joined_however_they_are_cut(fuzz):
    def case(rng):
        text = str(odd(rng, ""))
        at = rng.randint(0, len(text))
        pieces = [{"jsonPath": "$.a[0]['b.c']", "stringValue": each} for each in (text[:at], text[at:])]
        pieces += [{"jsonPath": "$.a[1]", "numberValue": 2}, {"jsonPath": "$.d", "nullValue": None}]
        calls = [{"name": "f", "willContinue": True}, *[{"partialArgs": [it], "willContinue": True} for it in pieces]]
        parts = [{"functionCall": call} for call in (*calls, {})]
        whole = {"name": "f", "args": {"a": [{"b.c": text}, 2], "d": None}}
        assert join_streamed_calls(parts) == [{"functionCall": whole}]
        if isinstance(changed := mutated(rng, parts), list):
            assert len(join_streamed_calls(changed)) <= len(changed)

    fuzz(case, quick=100)


def test_thinking_in_a_stream_is_split_as_in_a_whole_reply(fuzz):
    def case(rng):
        words = rng.choices(["<think>", "</think>", "</", "<", " ", "\n", "Hm", "茶"], k=rng.randint(0, 6))
        text = "".join([rng.choice(["", "\n"]), "<think>", *words, "</think>", *reversed(words)])
        thinking = InlineThinking(lambda event: [(0, Text(event["text"]))], only_open_models=False)
        cuts = sorted(rng.randint(0, len(text)) for _ in range(6))
        parts = [part for a, b in pairwise([0, *cuts, None]) for _, part in thinking.read({"text": text[a:b]})]
        joined = [kind("".join(part.text for part in parts if type(part) is kind)) for kind in (Reasoning, Text)]
        assert tuple(joined) == split_inline_reasoning((Text(text),), None), text

    fuzz(case, quick=100)


def test_each_value_in_json_is_found_where_it_stands(fuzz):
    def case(rng):
        root = read_json(body(rng, rng.choice([CHAT, *CALLS.values()])).decode(errors="replace"))
        nodes = [root]
        for node in nodes:
            assert json.dumps(json.loads(node.source)) == json.dumps(node.value)
            nodes += node.fields

    fuzz(case, quick=40)


def test_a_tool_s_value_is_rebuilt_as_it_was(fuzz):
    scalars = [b"\xff", Decimal("1.10"), date.min, datetime(2026, 1, 2, tzinfo=UTC), Path("a/b"), None, True]

    def value(rng, depth):
        if not depth:
            span = timedelta(days=rng.randint(-999, 999), microseconds=rng.getrandbits(30))
            return rng.choice([odd(rng), odd(rng, ""), span, rng.choice(scalars)])
        items = [value(rng, rng.randrange(depth)) for _ in range(rng.randrange(4))]
        pairs = [(rng.choice(["a", "$type", "value", 1, (1, "a"), None]), item) for item in items]
        return rng.choice([items, tuple(items), deque(items), dict(pairs), OrderedDict(pairs), frozenset(dict(pairs))])

    def case(rng):
        given = value(rng, 3)
        text = json.dumps(describe(given, typed=True), allow_nan=False)
        again = rebuild(json.loads(text))
        assert json.dumps(describe(again, typed=True)) == text
        assert again == given or '"nan"' in text

    fuzz(case, quick=100)


def test_any_file_of_tools_results_is_refused_or_written_back(fuzz):
    tool = {"id": "a" * 24, "name": "f", "started_us": 1, "input": '{"a": 1.0}', "output": "[1]", "marked": True}

    def case(rng):
        (file := Path(FILE_NAME)).write_bytes(body(rng, {"tool_results_version": 1, "tools": [tool]}))
        with contextlib.suppress(playhead.FixtureError):
            ToolResults(spans := read_results(file))
            write_results(spans, file)
            assert len(read_results(file)) == sum(each.marked and each.input is not None for each in spans)

    fuzz(case, quick=40)
