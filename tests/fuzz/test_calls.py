"""Requests, replies and event streams of every API, from the wire to the store and back."""

import contextlib
import zlib

import msgspec
import pytest
from msgspec.structs import asdict, replace

import playhead
from playhead.db.request_split import cut, history_end
from playhead.exchange import CallerRequest, Labels, Origin, PromptUse
from playhead.spool import frames
from playhead.wire import APIS
from playhead.wire.frames import is_framed, write_frame
from playhead.wire.json_values import parse_object
from playhead.wire.masking.mask import mask
from playhead.wire.parse import read_exchange

from fuzz.mutation import body, damaged, mutated, odd
from fuzz.traffic import CALLS, odd_exchange
from fuzz.using import use_new
from support.spooling import exchange, spool

SECRET = "sk-fuzz/0123456789abcdef"


def test_any_request_and_reply_give_a_record(fuzz):
    def case(rng):
        sent = odd_exchange(rng)
        record = read_exchange(sent).record
        assert msgspec.json.decode(msgspec.json.encode(record.to_dict()))["id"] == sent.id

    assert set(CALLS) == set(APIS)
    fuzz(case, quick=100)


def test_a_request_is_cut_into_pieces_that_join_exactly(fuzz):
    def case(rng):
        api = rng.choice(list(CALLS))
        request, key = body(rng, CALLS[api][1]), APIS[api].history_key
        first = cut(request, key)
        known = first.ends[: first.settled]
        start = known[-1] if known else 0
        later = request[:start] + damaged(rng, request[start:])
        for whole, ends in [(request, first.ends), (later, cut(later, key, known).ends)]:
            assert b"".join(whole[a:b] for a, b in zip([0, *ends], ends, strict=False)) == whole
            assert 0 <= history_end(whole, key) <= len(whole)

    fuzz(case, quick=100)


@pytest.mark.slow
def test_masking_removes_a_key_and_keeps_the_size_and_syntax_of_a_body(fuzz):
    def case(rng):
        sent = odd_exchange(rng)
        spelled = rng.choice([SECRET, SECRET.replace("/", "\\/")]).encode()
        request, response = sent.request.replace(b"Tide", spelled), sent.response.replace(b"Busy", spelled)
        if is_framed(sent.response):
            response = write_frame("event", "chunk", b'{"text": "%b"}' % spelled) + sent.response
        # No key is spelled as one of JSON's own words.
        texts = [str(odd(rng, "")).replace("Infinity", "Endless") for _ in range(3)]
        headers = ("authorization", f"Bearer {SECRET}"), (rng.choice(["cookie", "x-api-key", "referer"]), texts[0])
        path = f"{sent.path}?{texts[1]}&key={texts[2]}"
        masked = mask(replace(sent, request=request, response=response, request_headers=headers, path=path))
        for before, after in [(request, masked.request), (response, masked.response)]:
            assert spelled not in after
            assert len(after) == len(before)
            assert parse_object(after) is not None or parse_object(before) is None

    fuzz(case, quick=100)


def test_a_frame_with_a_good_checksum_and_any_payload_is_read_or_called_damaged(fuzz):
    asked, prompt = CallerRequest(api="gemini", path="/"), PromptUse(name="p", version="1", template_hash="")
    whole = exchange(labels=Labels(tags=("a",)), origin=Origin(kind="replay"), asked=asked, prompt=prompt)
    whole = replace(whole, id="a" * 24, started_us=1, chunks=((1, 2),))
    whole = replace(whole, metadata=read_exchange(whole).record)
    fields = msgspec.to_builtins(asdict(whole), builtin_types=[bytes])

    def case(rng):
        payload = damaged(rng, msgspec.msgpack.encode(whole))
        if rng.random() < 0.5:
            with contextlib.suppress(OverflowError, UnicodeEncodeError):
                payload = msgspec.msgpack.encode(mutated(rng, fields))
        found = frames.decode(frames.FrameHeader(frames.MAGIC, 1, 1, len(payload), zlib.crc32(payload)), payload)
        assert found is None or type(found) is type(whole)

    fuzz(case, quick=100)


@pytest.mark.slow
def test_any_call_is_stored_exactly_and_can_be_used(fuzz, project):
    with playhead.open_store() as store:

        def case(rng):
            calls = [odd_exchange(rng) for _ in range(10)]
            spool(*calls)
            for sent in calls:
                assert (store.request(sent.id), store.response(sent.id)) == (sent.request, sent.response)
            assert len(use_new(store)) == len(calls)

        fuzz(case, quick=1)
        assert playhead.verify(store=store).ok
