from support.replies import gemini_reply, question


def test_a_record_says_why_a_translated_stream_was_not_streamed(project, gateway, provider):
    project.configure('[routes.m]\ntargets = ["gemini/flash"]\n')
    provider.replies(gemini_reply("Hello"))
    streamed, plain = (project.json("show", gateway.call(question(stream=stream)).id) for stream in (True, False))

    assert (streamed["execution"]["stream"], plain["notes"]) == (False, [])
    assert "asked for a stream" in streamed["notes"][0]
