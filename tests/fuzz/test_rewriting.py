"""All that takes a recorded call apart or writes it anew: edits, passages, translation, hosts' rules and links."""

import contextlib
import json
from itertools import pairwise

from playhead.errors import PlayheadError
from playhead.experiments.explain.passages import find_passages
from playhead.experiments.forks.quotes import find_quotes, is_quoted, list_texts, replace_quotes
from playhead.experiments.request_draft import RequestDraft, list_parts
from playhead.gateway import Call
from playhead.settings import ProviderSettings
from playhead.wire import APIS, frames, turns
from playhead.wire.editing import InsertMessage, Remove, ReplaceText, SetValue, locate_request
from playhead.wire.json_values import dump, parse_object
from playhead.wire.linking import link_calls
from playhead.wire.model_rules import adapt_request
from playhead.wire.parse import read_exchange
from playhead.wire.remainder import read_remainder
from playhead.wire.spelling import as_sent, spell_settings
from playhead.wire.translate.requests import translate_request
from playhead.wire.translate.streams import ReplyTranslator

from fuzz.mutation import body, damaged, mutated, odd
from fuzz.traffic import CALLS, odd_exchange

CHAT_APIS = [APIS[name] for name in CALLS if not APIS[name].is_embedding]
MODELS = {
    "openai": ["gpt-5.4", "o3", "gpt-4o", "mistral-large", "deepseek-reasoner", "qwen3-32b", "grok-4", "gemma-3"],
    "anthropic": ["claude-sonnet-4-5", "claude-opus-4-7"],
    "gemini": ["gemini-2.5-flash", "gemini-3-pro-preview"],
    "bedrock": ["us.amazon.nova-pro-v1:0", "meta.llama3-70b-instruct-v1:0", "anthropic.claude-opus-4-7"],
}
HOSTS = ["openai", "azure", "mistral", "deepseek", "groq", "xai", "openrouter", "ollama", "vllm", "dashscope"]
PROSE = (
    "# Policy\n\nReturns take 30 days. Dr. Lee says so.\n- one\n- two\n\n1. First\n2. Second\n\n"
    '<doc id="a">Old text.</doc>\n<doc id="b">{"a": [1, {"b": "c. D"}]}</doc>\n```py\nx = 1\n```\n'
    "| a | b |\n|---|---|\n| 1 | 2 |\n[1] 退款。政策！\nQuestion: how long?"
)


def odd_request(rng):
    api = rng.choice(CHAT_APIS)
    path, request, *_ = CALLS[api.name]
    prose = damaged(rng, PROSE.encode()).decode(errors="replace")
    request = json.loads(json.dumps(request).replace('"Tide?"', json.dumps(rng.choice(["Tide?", prose]))))
    return api, path, body(rng, request)


def odd_edit(rng, request):
    part = rng.choice([*request.parts, *request.turns, *request.parameters])
    start, end = sorted(rng.randint(0, len(part.text)) for _ in range(2))
    edits = [Remove(part), InsertMessage(rng.choice(["user", "system"]), "Hi", rng.choice([None, *request.messages]))]
    edits += [ReplaceText(part, start, end, str(odd(rng, "")))] * 3 * (part in request.texts)
    return rng.choice(edits + [SetValue(part, 1)] * (part.kind in ("field", "parameter")))


def test_any_request_is_edited_into_json_or_refused(fuzz):
    def case(rng):
        api, _, sent = odd_request(rng)
        with contextlib.suppress(PlayheadError):
            request = locate_request(api, sent)
            assert dump(parse_object(request.apply([]).body)) == dump(parse_object(sent))
            choices = [request.find_replacements(rng.choice(["Tide", "Oslo", '"', "e"]), str(odd(rng, "")))]
            choices += [[odd_edit(rng, request)] for _ in range(4 * bool(request.parts))]
            for edits in choices:
                with contextlib.suppress(PlayheadError):
                    assert parse_object(request.apply(edits).body) is not None
            name = rng.choice(["max_tokens", "temperature", "top_k", "stop", "thinking"])
            assert parse_object(request.with_params({name: rng.choice([None, 1])}).body) is not None

    fuzz(case, quick=60)


def test_any_draft_of_a_request_gives_json_or_is_refused(fuzz):
    def case(rng):
        api, _, sent = odd_request(rng)
        with contextlib.suppress(PlayheadError):
            parts = list(enumerate(list_parts(request := locate_request(api, sent))))
            texts = {at: part.text for at, part in parts if part.text is not None and rng.random() < 0.3}
            texts = {at: damaged(rng, it.encode(errors="replace")).decode(errors="replace") for at, it in texts.items()}
            edited = RequestDraft(request, texts, [at for at, _ in parts if rng.random() < 0.1]).apply().body
            assert edited == sent or parse_object(edited) is not None

    fuzz(case, quick=40)


def test_any_request_has_passages_that_can_be_switched_off(fuzz):
    def case(rng):
        api, path, sent = odd_request(rng)
        call = Call(api=api, provider="p", path=path, headers=(), body=sent)
        with contextlib.suppress(PlayheadError):
            sibling = {"b" * 24: locate_request(api, json.dumps(mutated(rng, CALLS[api.name][1])).encode())}
            passages = find_passages(call, "a" * 24, answer="30 days", passing=rng.choice([None, sibling]))
            off = [number for number in range(len(passages.leaves)) if rng.random() < 0.3]
            edited = passages.apply(call, off, drop_markers=rng.random() < 0.5).body
            assert edited == sent or parse_object(edited) is not None

    fuzz(case, quick=40)


def test_any_request_is_translated_and_adapted_or_refused(fuzz):
    def case(rng):
        (source, path, sent), target = odd_request(rng), rng.choice(CHAT_APIS)
        target = rng.choice([source, target, target])
        model = rng.choice(MODELS[target.family])
        provider = ProviderSettings(api=target.family, base_url="http://127.0.0.1:9")
        if (request := parse_object(sent)) is not None:
            with contextlib.suppress(PlayheadError):
                if target is not source:
                    request = translate_request(source, path, request, target, model).body
                before = dump(request)
                adapted, _ = adapt_request(target, request, rng.choice(HOSTS), provider, model, is_new_host=True)
                assert dump(request) == before
                assert dump(adapted).startswith(b"{")

    fuzz(case, quick=100)


def test_any_reply_is_translated_alike_however_it_is_cut(fuzz):
    def case(rng):
        sent, target = odd_exchange(rng), rng.choice(CHAT_APIS)
        if APIS[sent.api] not in CHAT_APIS:
            return
        asked = CALLS[target.name][:2]
        path, request = target.with_stream(*asked) if rng.random() < 0.8 else asked

        def translated(cuts):
            translator = ReplyTranslator(APIS[sent.api], target, path, request, sent.status, 1)
            fed = [translator.feed(sent.response[start:end]) for start, end in pairwise([0, *cuts, None])]
            return b"".join([*fed, *translator.finish(sent.response).chunks])

        assert translated([]) == translated(sorted(rng.randint(0, len(sent.response)) for _ in range(9)))

    fuzz(case, quick=60)


def test_any_frames_are_read_and_rewritten_in_place(fuzz):
    headers = frames.write_exception_frame("throttlingException", "Busy")[12:-22]

    def case(rng):
        fields, payload = damaged(rng, headers), body(rng, {"bytes": "eyJhIjoiQnVzeSJ9", "message": "Busy"})
        sizes = (16 + len(fields) + len(payload)).to_bytes(4) + len(fields).to_bytes(4)
        frame = frames._add_checksum(frames._add_checksum(sizes) + fields + payload)
        stream = frames.write_chunk_frame({"a": "Busy"}) + rng.choice([frame, frame, damaged(rng, frame)])
        assert b"".join(frames.split_frames(stream)) == stream
        assert frames.split_frame(frame)[2] == payload
        masked = frames.rewrite_contents(stream, lambda text: text.replace(b"Busy", b"****"))
        assert len(masked) == len(stream)
        assert len(list(frames.read_frame_events(masked))) == len(list(frames.read_frame_events(stream)))

    fuzz(case, quick=100)


def test_any_call_shows_what_its_neutral_form_leaves_out(fuzz):
    def case(rng):
        sent = odd_exchange(rng)
        call = read_exchange(sent)
        spelled = as_sent(call, sent)
        assert len(spelled.conversation.messages) == len(call.conversation.messages)
        spell_settings(call.conversation, sent)
        read_remainder(spelled, sent)

    fuzz(case, quick=60)


def test_any_calls_are_linked_without_a_circle(fuzz):
    def case(rng):
        calls = [read_exchange(odd_exchange(rng)) for _ in range(6)]
        links = {link.record: link for link in link_calls(calls)}
        assert len(links) == len(calls)
        for link in links.values():
            for _ in calls:
                assert links[link.thread].thread == link.thread
                link = links.get(link.parent, link)
            assert link.parent is None

    fuzz(case, quick=10)


def test_any_step_can_be_put_into_a_forks_history(fuzz):
    def case(rng):
        sent, api = odd_exchange(rng), rng.choice(CHAT_APIS)
        source, call = APIS[sent.api], read_exchange(sent)
        if source not in CHAT_APIS or call.record.outcome != "ok":
            return
        request = parse_object(sent.request) or {}
        for item in turns.list_items(source, request):
            turns.read_item(source, item)
            turns.split_results(source, item)
        with contextlib.suppress(PlayheadError):
            dump(turns.write_answer(source, call.answer, sent.response))
            assert turns.as_reply(call.answer, source, api, *CALLS[api.name][:2])[1]
        old, new = (json.dumps(mutated(rng, {"city": "Oslo", "days": [30]})) for _ in range(2))
        texts = [*list_texts(request), old]
        is_quoted(texts, old)
        replace_quotes(request, find_quotes(texts, old, new) or {})

    fuzz(case, quick=60)
