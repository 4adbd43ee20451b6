"""A record as the index keeps it: JSON, compressed against the words that every record has."""

import threading
from typing import TypeVar

import msgspec
from zstandard import DICT_TYPE_RAWCONTENT, ZstdCompressionDict, ZstdCompressor, ZstdDecompressor, ZstdError

from playhead.record import Record

_T = TypeVar("_T")

# Part of the stored format: no stored summary can be read without these very bytes, so they never change.
_WORDS = (
    b'"api":"anthropic-messages","provider":"anthropic","base_url":"https://api.anthropic.com","path":"/v1/messages"},'
    b'"params":{"max_tokens":1024,"temperature":0.'
    b'{"schema_version":1,"id":"","created_at":"2026-01-01T00:00:00.000000Z","api":"openai-chat","kind":"call",'
    b'"outcome":"ok","status":200,"error_code":null,"error_message":null,"retry_class":null,"replay_class":null,'
    b'"prompt":{"name":null,"version":null,"hash":"sha256:","template_hash":null,"variables":null},'
    b'"execution":{"requested_model":"gpt-","resolved_model":"gpt-","served_model":"gpt-","provider":"openai",'
    b'"routing_reason":"direct","stream":false,"params":{},"attempts":[{"provider":"openai","model":"gpt-",'
    b'"status":200,"error_code":null,"latency_ms":0}],"route":null,"translated_from":null,"dropped":[],'
    b'"base_url":"https://api.openai.com/v1","path":"/chat/completions"},"response":null,'
    b'"usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":null,"cache_write_tokens":null,'
    b'"reasoning_tokens":null,"estimated":false},"cost":{"usd":"0.000","pricing_snapshot_id":"",'
    b'"pricing_checked_date":"2026-","model_price_effective_date":null,"price_row":{"model":"gpt-",'
    b'"provider":"openai","rates":{"input":"0.","cache_read":"0.","output":"0.","web_search":"10",'
    b'"file_search":"2.5"},"multiplier":"1","account_group":null,"service_tier":null,"above_tokens":null,'
    b'"origin":"bundled","source":"https://developers.openai.com/api/docs/pricing","version":"genai-prices 0."}},'
    b'"evaluation":{"reliability_score":1.0,"scores":[{"name":"non_empty","version":"","score":1.0,"passed":true,'
    b'"reason":null},{"name":"not_truncated","version":"","score":1.0,"passed":true,"reason":null},'
    b'{"name":"not_refused","version":"","score":1.0,"passed":true,"reason":null}]},'
    b'"timing":{"latency_ms":0,"first_chunk_ms":0,"chunks":[]},"request_id":"chatcmpl-","trace_id":null,'
    b'"session":null,"user":null,"release":null,"scenario":"","tags":[],"replay_of":null,"masked":false,'
    b'"capture":"everything","source":null,"preview":{"question":"","answer":""},"notes":[]}'
)
_encode = msgspec.json.Encoder().encode


class _SummaryCodecs(threading.local):
    def __init__(self) -> None:
        words = ZstdCompressionDict(_WORDS, dict_type=DICT_TYPE_RAWCONTENT)
        # A negative level leaves out entropy coding, which takes half as long again and saves little.
        self.compressor = ZstdCompressor(level=-1, dict_data=words)
        self.decompressor = ZstdDecompressor(dict_data=words)


_contexts = _SummaryCodecs()


def pack(summary: Record) -> bytes:
    return _contexts.compressor.compress(_encode(summary))


def unpack(data: bytes, kind: type[_T]) -> _T | None:
    """None if it is damaged."""
    try:
        return msgspec.json.decode(_contexts.decompressor.decompressobj().decompress(data), type=kind)
    except (ZstdError, TypeError, ValueError):
        return None
