"""What commands and pages say of a call whose bodies were not kept."""

import pytest

import playhead

from support.replies import question

HEADERS = {"x-playhead-session": "s", "x-playhead-capture": "metadata"}


def test_what_was_not_kept_is_unknown_and_what_was_is_shared(project, gateway):
    asked = question(max_tokens=7) | {"model": "gpt-4o"}
    whole, bare = (playhead.share(gateway.call(asked, headers=headers).id) for headers in ({}, HEADERS))

    assert (bare.request_bytes, bare.message_count, bare.tool_count, bare.answer_chars) == (None,) * 4
    assert (bare.model, bare.requested_output_limit, bare.usage_reported) == ("gpt-4o", 7, True)
    assert (bare.chunk_count, whole.message_count, whole.tool_count) == (whole.chunk_count, 1, 0)
    assert "Only the metadata" in project.cli("show", "--raw", "request", expect=2).stderr


@pytest.mark.slow
def test_a_session_is_replayed_from_its_first_whole_call(project):
    with project.serve() as server:
        server.call(question(), headers=HEADERS)
        assert server.get("/api/thread?ref=session:s").json["replay_from"] is None
        whole = server.call(question(), headers={"x-playhead-session": "s"})
        assert server.get("/api/thread?ref=session:s").json["replay_from"] == whole.id
