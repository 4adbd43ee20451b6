"""A request is cut into passages without its question, and stays valid whichever of them are switched off."""

import json
import random
from itertools import pairwise

import pytest

from playhead.experiments.explain.passages import find_passages
from playhead.gateway import Call
from playhead.wire import APIS
from playhead.wire.editing import locate_request
from playhead.wire.translate.requests import translate_request

from support.edited_requests import agent, call, faults, in_every_api, read
from support.shared import real_traffic

CHAT = APIS["openai-chat"]
ASK = "How long do I have to return it?"
STALE = "Goods may be sent back for 90 days."


def chat(*messages, system="Be brief.", api=CHAT):
    listed = [{"role": "user", "content": each} if isinstance(each, str | list) else each for each in messages]
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "system", "content": system}, *listed]}
    body = body if api is CHAT else translate_request(CHAT, "/chat/completions", body, api, "m").body
    return locate_request(api, json.dumps(body).encode())


def with_result(result, api=CHAT):
    asked = {"role": "assistant", "content": None, "tool_calls": [call("a", "search")]}
    content = result if isinstance(result, str) else json.dumps(result)
    return chat(ASK, asked, {"role": "tool", "tool_call_id": "a", "content": content}, api=api)


def as_call(request):
    return Call(api=request.api, provider="p", path="", headers=(), body=request.body)


def cut(request, passing=(), failing=(), answer=""):
    good, bad = ({f"{name}{n}": each for n, each in enumerate(all)} for name, all in (("p", passing), ("f", failing)))
    return find_passages(as_call(request), "own", answer=answer, passing=good, failing=bad)


def texts(found, role):
    return [leaf.text for leaf in found.leaves if leaf.role == role]


def switch_off(found, request, *quoted):
    off = [number for number, leaf in enumerate(found.leaves) if leaf.text in quoted]
    assert len(off) >= len(quoted)
    return locate_request(request.api, found.apply(as_call(request), off).body)


@pytest.mark.parametrize(
    ("glue", "sentences"),
    [
        (" ", ["Dr. Lee paid $3.50, e.g. by card.", "Use form 12.", "See No. 4 in the U.S. Code.", "It ended!"]),
        (
            " ",
            ['Returns <b>are</b> "fine" for 90 days.', "<em><b>All</b> lamps</em> do.", 'See <a href="x">it.</a>'],
        ),
        (" ", ["Returns **are** _fine._", "See [Help. Returns](http://x/a.b) first.", "[Ask us.](x)", "*Do* it."]),
        (" ", ["then it ended.", "it was late."]),
        (" ", ['She said "Stop."', '"Why?" he asked.', "Pens, ink etc. are free."]),
        ("", ["退货期限为九十天。", "他说：「可以。」", "运费另计！"]),
        (" ", ["คืนสินค้าได้ภายใน 90 วัน", "ค่าส่งฟรีทุกรายการ"]),
        (" ", ["सामान 90 दिनों में लौटाया जा सकता है।", "शिपिंग मुफ़्त है।"]),
        (" ", ["يمكن إرجاع البضائع خلال 90 يومًا.", "هل الشحن مجاني؟", "نعم."]),
        (" ", ["반품은 90일입니다.", "배송은 무료 임.", "끝."]),
        ("\n", ["| Item | Days. Or so |", "| Lamp | 90 |"]),
        (" ", ["A sentence that a PDF has wrapped at the end\nof its line.", "Another."]),
    ],
)
def test_sentences_are_found_in_any_script(glue, sentences):
    assert texts(cut(chat(ASK, system=glue.join(sentences))), "system") == sentences


def test_block_tags_divide_and_inline_tags_stay_paired():
    request = chat(ASK, system="<ul><li>One <i>lamp</i></li><li>Two</li></ul>\n<b>Be kind.\nBe quick.</b>")
    found = cut(request)
    assert texts(found, "system") == ["One <i>lamp</i>", "Two", "Be kind.", "Be quick."]
    edited = switch_off(found, request, "One <i>lamp</i>", "Be kind.")
    assert read(edited).system == "<ul><li></li><li>Two</li></ul>\n<b>\nBe quick.</b>"
    assert cut(chat(f"<b>Question:</b> lamp period\n\n{STALE}\n\nShip today.")).question == "lamp period"


@pytest.mark.parametrize(
    ("system", "left"),
    [
        ("[1] Stay. Go.\n\n[2] Go. Go.\n\n[3] Go. Stay.", "[1] Stay. \n\n[3] Stay."),
        ("[1] Go. [2] Stay.", "[2] Stay."),
        ("[1] Go.\n\nStay.\n\n[2] Stay.", "[1] \n\nStay.\n\n[2] Stay."),
        ("### Source 1\nGo.\n\n### Source 2\nStay.", "### Source 2\nStay."),
        ("- [1] Stay.\r\n- [2] Go.\r\n- [3] Stay.", "- [1] Stay.\r\n- [3] Stay."),
        ("Stay.\n- A sentence that a PDF has wrapped at the end\nof its line.\n- Stay.", "Stay.\n- Stay."),
        ('<all>\n<doc id="1">\n<p>Go.</p>\n</doc>\n<doc>Stay.</doc>\n</all>', "<all>\n<doc>Stay.</doc>\n</all>"),
        ("<all><doc>Go.</doc><doc><b>Go. Go.</b></doc></all>\nStay.", "Stay."),
    ],
)
def test_a_marker_can_go_with_its_last_sentence(system, left):
    request = chat(ASK, system=system)
    found = cut(request)
    off = [number for number, leaf in enumerate(found.leaves) if leaf.text != "Stay."]
    assert json.loads(found.apply(as_call(request), off, drop_markers=True).body)["messages"][0]["content"] == left


def test_markers_and_fences_are_not_quoted_and_a_list_item_goes_with_its_line():
    request = chat(ASK, system="## Rules\n1. Be kind.\n- Be quick.\n\n```py\nx = a. B\n```\n|--|--|")
    found = cut(request)
    assert texts(found, "system") == ["Rules", "Be kind.", "Be quick.", "x = a. B"]
    assert read(switch_off(found, request, "Be kind.")).system.startswith("## Rules\n- Be quick.\n\n```")


@pytest.mark.parametrize(
    "message",
    [
        f"Documents:\n[1] Why wait? Ship today.\n\n[2] {STALE}\n\nQuestion: {ASK}",
        f"[1] Why wait? Ship today.\n[2] {STALE}\n\n{ASK}",
        f"[1] Why wait? Ship today. [2] {STALE}\n{ASK}",
        f"{ASK}\n\nDocument 1: Ship today.\nDocument 2: {STALE} Why wait?",
        f"**Question:** {ASK}\n\n### Source 1\nQ: Why wait?\nA: Ship today.\n\n### Source 2\n{STALE}",
        f'<documents><document id="a">Why wait? Ship today.</document>\n<document>\n<text>{STALE}</text>\n</document>'
        f"</documents>\n{ASK}",
        f"<question>{ASK}</question><doc>Ship today.</doc><doc>{STALE} Why wait?</doc>",
    ],
)
def test_a_sentence_is_placed_in_its_document_and_the_question_is_left_alone(message):
    found = cut(chat(message))
    assert found.question == ASK
    assert sorted(texts(found, "user")) == [STALE, "Ship today.", "Why wait?"]
    assert [leaf.where for leaf in found.leaves if leaf.text == STALE] == [
        "one sentence in document 2 of the user's message"
    ]


@pytest.mark.parametrize(
    ("messages", "question"),
    [
        ([f"{STALE} {ASK} Thanks."], ASK),
        ([f"Question: {STALE} {ASK}"], ASK),
        ([f"{STALE} Question: {ASK}"], ASK),
        ([f"Tell me the period. {STALE} Can you be quick?"], "Tell me the period."),
        ([f"{STALE} Tell me the return period."], "Tell me the return period."),
        ([f"Context:\n{STALE} Ship today.\n\nreturn period lamp"], "return period lamp"),
        ([f"return period lamp\n\nContext:\n{STALE} Ship today."], "return period lamp"),
        ([f"Use the notes.\n\n{STALE}\n\nQuery: return period\n\nAnswer:"], "return period"),
        ([f"Context: {STALE}\nQuestion: return period\nGive a short answer."], "return period"),
        ([f"{STALE}\n\nWhy wait?\n\nShip today.\n\n{ASK}\n\nAnswer in one sentence."], ASK),
        ([f"{STALE}退货期限是多久？"], "退货期限是多久？"),
        ([f"{STALE}\nคืนสินค้าได้ภายในกี่วัน"], "คืนสินค้าได้ภายในกี่วัน"),
        ([json.dumps({"question": "return period", "context": [STALE, "Why wait?"]})], "return period"),
        ([f"My order: {json.dumps({'note': STALE})} {ASK}"], ASK),
        ([ASK, f"Context:\n{STALE}"], ASK),
        ([[{"type": "text", "text": ASK}, {"type": "text", "text": STALE}]], ASK),
        ([ASK, {"role": "assistant", "content": "Action: search"}, f"Observation: {STALE}"], ASK),
        ([STALE, {"role": "assistant", "content": "Noted."}, ASK], ASK),
    ],
)
def test_the_question_is_told_from_what_stands_beside_it(messages, question):
    request = chat(*messages)
    found = cut(request)
    assert question in found.question
    assert STALE in texts(found, "user")
    bare = locate_request(CHAT, found.apply(as_call(request), range(len(found.leaves))).body)
    left = " ".join(message.text for message in read(bare).messages)
    assert question in left
    assert STALE not in left


def test_siblings_tell_a_templates_words_from_a_question_that_does_not_read_as_one():
    def ask(question, note):
        return chat(f"Please use these notes.\n\n{note}\n\n{question}\n\nWhat is your answer?")

    found = cut(ask("lamp return period", STALE), [ask(f"bike {n} period", f"Note {n} holds.") for n in range(5)])
    assert "lamp return period" in found.question


@in_every_api
def test_json_is_cut_into_fields_and_long_strings_into_sentences(api):
    hits = [
        {"text": f"Ship today. {STALE}", "old": True},
        {"text": json.dumps({"note": "Café is open."}), "old": False},
    ]
    request = with_result({"hits": hits}, api)
    found = cut(request)
    first, stale, old, nested, _ = [leaf for leaf in found.leaves if leaf.role == "tool"]
    assert (first.text, stale.text, nested.text) == ("Ship today.", STALE, "Café is open.")
    assert stale.where.startswith("one sentence in the field ")
    assert stale.where.endswith("hits[0].text in the result of search, call 1")
    assert (old.kind, old.text.replace(" ", "")) == ("field", '"old":true')
    keys = {each.where: [found.leaves[n].text[1:4] for n in each.members] for each in found.sets if each.kind == "key"}
    assert keys["the field old, wherever it occurs"] == ["old", "old"]
    edited = switch_off(found, request, STALE, old.text, nested.text)
    assert texts(cut(edited), "tool") == ["Ship today.", found.leaves[-1].text]


def test_a_result_that_python_printed_is_cut_at_its_values():
    found = cut(with_result(str([{"text": f"Ship today. {STALE}", "days": 90}, {"text": "It's free."}])))
    assert texts(found, "tool") == ["Ship today.", STALE, "'days': 90", "It's free."]


@in_every_api
def test_images_descriptions_and_whole_turns_can_be_switched_off(api):
    request = agent(api)
    found = cut(request)
    edited = read(switch_off(found, request, "[image]", "Does stock.", "Hello.", "Good day."))
    assert [tool.description for tool in edited.tools] == ["Does search.", None]
    assert [part.text for part in edited.messages[1].parts] == ["Can I return it?"]


def test_priors_follow_the_siblings_and_the_bad_answer_and_are_never_zero():
    def ask(*notes):
        return chat(f"Notes:\n{' '.join(notes)}\n\nQuestion: {ASK}")

    request = ask("All hold this.", "Failures hold this.", "Nobody holds this.", STALE)
    found = cut(request, [ask("All hold this.")] * 9, [ask("Failures hold this.")] * 3, answer="You have 90 days.")
    usual, failing, plain, echoed = found.leaves[1:]
    assert 0 < usual.suspicion < plain.suspicion < min(failing.suspicion, echoed.suspicion)
    assert 1 > usual.needed > plain.needed > 0


@in_every_api
@pytest.mark.parametrize(
    ("build", "added"),
    [
        (lambda api, more: chat(f"[1] One is here. {more and STALE} Two is here.\n\n{ASK}", api=api), STALE),
        (lambda api, more: chat(ASK, system=f"Be kind.\n{more and STALE}\nBe brief.", api=api), STALE),
        (lambda api, more: with_result({"hits": [*([STALE] if more else []), "Two is here."]}, api), STALE),
        (lambda api, more: with_result(({"policy": STALE} if more else {}) | {"id": 1}, api), STALE),
    ],
    ids=["document", "system", "array", "key"],
)
def test_what_passing_siblings_share_is_added_where_they_have_it(api, build, added):
    request, sibling = build(api, ""), build(api, "more")
    found = cut(request, [sibling] * 4)
    ((number, leaf),) = [(number, leaf) for number, leaf in enumerate(found.leaves) if leaf.is_missing]
    assert (leaf.text, leaf.source) == (added, "p0")
    edited = found.apply(as_call(request), [number])
    assert edited.origin.sources == ("p0",)
    assert [each.text for each in cut(locate_request(api, edited.body)).leaves] == [e.text for e in cut(sibling).leaves]
    bare = found.apply(as_call(request), range(len(found.leaves)))
    assert [each.text for each in cut(locate_request(api, bare.body)).leaves] == [added]


def test_a_passage_is_found_again_under_another_recipe():
    found = cut(chat(f"{STALE} Ship today. {ASK}"))
    edited = read(switch_off(found, chat(f"Hello. {STALE} Ship today. {ASK}", system="Be kind."), STALE, "Be brief."))
    assert [message.text for message in edited.messages] == ["Be kind.", f"Hello. Ship today. {ASK}"]


def count_repeated_roles(request):
    roles = [message.role for message in read(request).messages if message.role != "system"]
    return sum(a == b != "tool" for a, b in pairwise(roles))


def check_any_subset_is_valid(request, siblings, rng, rounds):
    found = cut(request, siblings)
    own = [leaf for leaf in found.leaves if not leaf.is_missing]
    assert all(leaf.where and leaf.suspicion > 0 and 0 < leaf.needed < 1 for leaf in found.leaves)
    for share in (1, *(rng.random() for _ in range(rounds))):
        off = {number for number in range(len(found.leaves)) if rng.random() < share}
        edited = locate_request(request.api, found.apply(as_call(request), off).body)
        assert not faults(edited) - faults(request)
        assert count_repeated_roles(edited) <= count_repeated_roles(request)
        assert (edited.body != request.body) == bool(off)
        after = cut(edited)
        left = " ".join([after.question, *(leaf.text for leaf in after.leaves)])
        kept = [leaf.text for number, leaf in enumerate(own) if number not in off]
        assert [word for text in (found.question, *kept) for word in text.split()[1:-1] if word not in left] == []
    return len(found.leaves)


@pytest.mark.slow_after_first
@in_every_api
def test_any_subset_of_passages_leaves_a_valid_request(api):
    assert check_any_subset_is_valid(agent(api), [], random.Random(0), rounds=40) > 15


@pytest.mark.slow
def test_any_subset_of_passages_leaves_real_requests_valid():
    rng = random.Random(0)
    requests = [locate_request(APIS[each["api"]], each["request_body"].encode()) for each in real_traffic()]
    requests = [request for request in requests if not request.api.is_embedding]
    leaves = 0
    for request in requests:
        sibling = rng.choice([each for each in requests if each.api is request.api])
        leaves += check_any_subset_is_valid(request, [sibling] * 2, rng, rounds=3)
    assert leaves > len(requests)


@pytest.mark.slow
def test_any_mixture_of_markup_is_cut_and_edited():
    bits = [
        "<doc>",
        "</doc>",
        "<b>",
        "</b>",
        "[1] ",
        "[2]",
        "Question:",
        "Context:",
        "```",
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "- ",
        "|",
        "{'a': ",
    ]
    bits += [
        '{"a": "B c. D e."}',
        '["x", {"y": []}]',
        '{"',
        "One two. ",
        "Why? ",
        "three",
        "好。",
        "\ud83d",
        "'",
        "x" * 700,
    ]
    for seed in range(150):
        rng = random.Random(seed)
        first, second, third = ("".join(rng.choices(bits, k=12)) + "End." for _ in range(3))
        request = rng.choice([with_result({"a": first, "b": [second]}), with_result(first), chat(first, system=second)])
        found = cut(request, [rng.choice([with_result({"a": third, "c": 1}), chat(third, system=third)])] * 2)
        for share in (0.3, 0.7, 1):
            off = [number for number in range(len(found.leaves)) if rng.random() < share]
            for drop in (False, True):
                edited = found.apply(as_call(request), off, drop_markers=drop)
                assert not faults(locate_request(CHAT, edited.body)), seed
