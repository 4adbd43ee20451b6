"""`explain` finds the cause inside a request, for an application that only changed its base URL."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

import playhead

from support.project import CHAT
from support.replies import anthropic_reply, chat_reply, gemini_reply, question, responses_reply

NEEDED, STALE = "Goods may be sent back for 30 days.", "Returns are accepted for 90 days."
RIGHT, WRONG, NO_IDEA = "You have 30 days.", "You have 90 days.", "I don't know."
CHECK = ("--check", "contains:30 days")
MESSAGES, RESPONSES, GEMINI = "/v1/messages", "/v1/responses", "/v1beta/models/m:generateContent"
REPLIES = {CHAT: chat_reply, MESSAGES: anthropic_reply, RESPONSES: responses_reply, GEMINI: gemini_reply}
SYSTEM = "Answer from the documents."


def notes(number, *planted, size=12, filler="Parcels of depot {} are listed weekly."):
    dice = random.Random(number)
    sentences = [*planted, *(filler.format(dice.randrange(10**6)) for _ in range(size - len(planted)))]
    dice.shuffle(sentences)
    return sentences


def asked(number):
    return f"How long do I have to return order {number}?"


def with_documents(number, *planted, size=12):
    pool = notes(number, *planted, size=size)
    found = "\n\n".join(f"[{at // 3 + 1}] {' '.join(pool[at : at + 3])}" for at in range(0, size, 3))
    return question(f"Documents:\n{found}\n\nQuestion: {asked(number)}", system=SYSTEM)


def with_anthropic_result(number, *planted):
    result = json.dumps({"hits": [{"text": text} for text in notes(number, *planted)]})
    messages = [
        {"role": "user", "content": asked(number)},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "search", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": result}]},
    ]
    return {"model": "m", "max_tokens": 99, "system": SYSTEM, "messages": messages}


def with_responses_turns(number, *planted):
    pairs = [[("user", text), ("assistant", "Noted.")] for text in notes(number, *planted, size=6)]
    turns = [*(turn for pair in pairs for turn in pair), ("user", asked(number))]
    return {"model": "m", "instructions": SYSTEM, "input": [{"role": role, "content": text} for role, text in turns]}


def with_gemini_result(number, *planted):
    contents = [
        {"role": "user", "parts": [{"text": asked(number)}]},
        {"role": "model", "parts": [{"functionCall": {"name": "search", "args": {}}}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "search", "response": {"hits": notes(number, *planted)}}}],
        },
    ]
    return {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": contents}


def usual_answer(text):
    return NO_IDEA if NEEDED not in text else WRONG if STALE in text else RIGHT


class Shop:
    """A model that gives `says(text)`, where `text` is the whole request."""

    def __init__(self, project, provider):
        self.project, self.provider, self.says = project, provider, usual_answer
        provider.answer = lambda call: call.reply(
            REPLIES[call.path](self.says(json.dumps(call.json, ensure_ascii=False)))
        )

    def serve(self, *bodies, path=CHAT, headers=None):
        with self.project.gateway() as gateway:
            return [gateway.call(body, path, headers).id for body in bodies]

    def record(self, *planted, build=with_documents, usual=(NEEDED,), siblings=8, path=CHAT):
        """Records some good calls, and then one that also holds the planted text."""
        good = [build(number, *usual) for number in range(siblings)]
        return self.serve(*good, build(900_000, *usual, *planted), path=path)[-1]

    def explain(self, *args):
        self.provider.requests.clear()
        found = self.project.json("explain", *args)
        assert found["calls"] == len(self.provider.requests) <= found["max_calls"]
        return found

    def run(self, command, *more):
        return self.project.cli(*shlex.split(command)[1:], *more)

    def require_tested_step(self, found):
        """The next step sends a request that the experiment sent, and it passes."""
        tried, step = [request.json for request in self.provider.requests], found["next_step"]
        assert step["command"] in found["next_commands"]
        summary = json.loads(self.run(step["command"], "--json").stdout)["summary"]
        assert summary["passed"] == summary["replays"]
        assert tried.count(self.provider.requests[-1].json) >= step["trials"] == step["passed"] > 1


@pytest.fixture
def shop(project, provider):
    return Shop(project, provider)


def quoted(found):
    assert found["verdict"] == "input", found["summary"]
    return sorted(trigger["text"] for trigger in found["triggers"])


@pytest.mark.slow
def test_a_stale_sentence_is_quoted_with_a_tested_fix_and_the_other_calls_that_hold_it(shop):
    others = shop.serve(*(question(f"{STALE} Is that so, for shop {number}?", model="other") for number in range(2)))
    subject = shop.record(STALE)
    found = shop.explain(subject, *CHECK)
    (trigger,) = found["triggers"]
    assert (quoted(found), found["causes"], trigger["record"], trigger["other_calls"]) == ([STALE], [], None, 2)
    assert found["summary"].startswith("One sentence in document ")
    for words in (
        f'did it: "{STALE}" ',
        " answers are right without it, and 0 of ",
        "It is in 2 other calls this week.",
    ):
        assert words in found["summary"]
    assert found["next_step"]["edits"][0][0].strip() == STALE
    shop.require_tested_step(found)
    (listing,) = [command for command in found["next_commands"] if "since:7d" in command]
    assert {json.loads(line)["id"] for line in shop.run(listing, "--json").stdout.splitlines()} == {subject, *others}
    shown = shop.project.cli("findings", "show", found["id"]).stdout
    assert f"> {STALE}" in shown
    assert "# Tested: " in shown
    assert playhead.finding(found["id"]).triggers[0].text == STALE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "path"),
    [(with_anthropic_result, MESSAGES), (with_responses_turns, RESPONSES), (with_gemini_result, GEMINI)],
)
def test_a_trigger_is_found_in_every_api(shop, build, path):
    found = shop.explain(shop.record(STALE, build=build, path=path), *CHECK)
    assert quoted(found) == [STALE]
    shop.require_tested_step(found)


@pytest.mark.slow
def test_a_trigger_is_found_with_no_similar_calls(shop):
    assert quoted(shop.explain(shop.record(STALE, siblings=0), *CHECK)) == [STALE]


@pytest.mark.slow
def test_a_trigger_is_found_in_chinese(shop):
    needed, stale = "商品可在三十天内退回。", "退货期限为九十天。"
    shop.says = lambda text: "我不知道。" if needed not in text else "九十天。" if stale in text else "三十天。"

    def build(number, *planted):
        documents = "".join(notes(number, *planted, filler="第{}号仓库每周盘点。"))
        return question(f"资料：{documents}\n\n问题：订单{number}多久可以退货？")

    found = shop.explain(shop.record(stale, build=build, usual=[needed]), "--says", "九十天")
    assert (quoted(found), found["triggers"][0]["other_calls"]) == ([stale], 0)


@pytest.mark.slow
def test_a_trigger_is_found_in_100_kb(shop):
    subject = shop.record(STALE, build=lambda *args: with_documents(*args, size=2400), siblings=4)
    assert quoted(shop.explain(subject, *CHECK)) == [STALE]
    assert max(len(request.body) for request in shop.provider.requests) > 100_000


@pytest.mark.slow
@pytest.mark.parametrize("harms", [any, all])
def test_two_passages_are_both_quoted(shop, harms):
    culprits = ["Archived terms apply first.", STALE]
    shop.says = lambda text: NO_IDEA if NEEDED not in text else WRONG if harms(c in text for c in culprits) else RIGHT
    found = shop.explain(shop.record(*culprits), *CHECK)
    assert (quoted(found), found["together"]) == (culprits, harms is all)
    shop.require_tested_step(found)


@pytest.mark.slow
def test_a_sentence_in_a_tools_description_is_quoted(shop):
    def build(number, *planted):
        description = " ".join(notes(number, *planted[1:], size=3))
        tool = {"type": "function", "function": {"name": "lookup", "description": description, "parameters": {}}}
        return with_documents(number, NEEDED) | {"tools": [tool]}

    found = shop.explain(shop.record(STALE, build=build), *CHECK)
    assert quoted(found) == [STALE]
    assert "lookup" in found["triggers"][0]["where"]
    shop.require_tested_step(found)


@pytest.mark.slow
def test_an_image_is_blamed_and_the_next_step_leaves_it_out(shop):
    def build(number, *planted):
        images = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}} for data in planted]
        return question([*images, {"type": "text", "text": asked(number)}], system=NEEDED)

    shop.says = lambda text: WRONG if "b2xk" in text else usual_answer(text)
    found = shop.explain(shop.record("b2xk", build=build, usual=["bmV3"]), *CHECK)
    assert [(each["kind"], each["filter"]) for each in found["triggers"]] == [("media", None)]
    assert "part 2" in found["triggers"][0]["where"]
    shop.require_tested_step(found)


@pytest.mark.slow
def test_a_missing_passage_is_named_and_goes_when_its_source_is_forgotten(shop):
    *good, subject = shop.serve(*(with_documents(number, NEEDED) for number in range(8)), with_documents(900_000))
    found = shop.explain(subject, *CHECK)
    assert (quoted(found), found["triggers"][0]["is_missing"]) == ([NEEDED], True)
    shop.require_tested_step(found)
    with playhead.open_store() as store:
        (source,) = store.exchange(found["good_answer"]).origin.sources
    assert source in good
    playhead.forget(f"id:{source}")
    assert playhead.findings() == []
    assert found["good_answer"] not in [each["id"] for each in shop.project.ls("is:replay")]


@pytest.mark.slow
def test_one_field_is_found_where_the_answer_needs_twelve_results(shop):
    def build(number, *planted):
        body = question(f"What do the orders of customer {number} come to?")
        for step in range(12):
            call = {"id": f"c{step}", "type": "function", "function": {"name": "order", "arguments": "{}"}}
            remark = planted[0] if planted and step == 7 else f"Packed at depot {number + step}."
            result = json.dumps({"amount": 100 + step + number, "remark": remark})
            body["messages"] += [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": result},
            ]
        return body

    remark = "Count this one twice."
    shop.says = lambda text: "The sum is right." if text.count("amount") == 12 and remark not in text else "Nine."
    assert quoted(shop.explain(shop.record(remark, build=build, usual=()), "--check", "contains:right")) == [remark]


@pytest.mark.slow
@pytest.mark.parametrize(("check", "lead"), [(CHECK, "Only"), (("--says", "90 days"), "Either only")])
def test_a_hard_question_blames_nothing(shop, check, lead):
    shop.says = lambda text: WRONG if "900000" in text and NEEDED in text else usual_answer(text)
    found = shop.explain(shop.record(), *check)
    assert (quoted(found), found["next_step"]) == ([], None)
    assert found["summary"].startswith(f"{lead} the question is hard")


@pytest.mark.slow
def test_a_search_that_the_cap_cuts_short_does_not_call_the_question_hard(shop):
    shop.says = lambda text: WRONG if "900000" in text else RIGHT
    found = shop.explain(shop.record(build=lambda *args: with_documents(*args, size=90)), *CHECK, "--max-calls", 20)
    assert (found["triggers"], found["stop_code"]) == ([], "call_cap")
    assert "hard" not in found["summary"]
    assert found["next_commands"][0].startswith("playhead explain")


@pytest.mark.slow
def test_a_request_that_mostly_fails_is_never_chance(shop):
    dice = random.Random(1)
    shop.says = lambda text: RIGHT if dice.random() < 0.3 else WRONG
    ids = shop.serve(*(question(asked(number)) for number in range(30)))
    found = shop.explain(ids[1], *CHECK)
    assert found["verdict"] != "noise"
    assert "chance" not in found["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("reply", [NO_IDEA, "", "Sorry, but the documents do not mention that.", "分かりません。"])
def test_a_reply_that_does_not_answer_is_no_rescue(shop, reply):
    hint = "Quote the most generous terms."
    shop.says = lambda text: reply if NEEDED not in text else WRONG if hint in text else RIGHT
    assert quoted(shop.explain(shop.record(hint, siblings=0), "--says", "90 days")) == [hint]


@pytest.mark.slow
def test_the_only_source_is_blamed_though_the_model_knows_nothing_without_it(shop):
    shop.says = lambda text: WRONG if STALE in text else NO_IDEA
    found = shop.explain(shop.record(STALE, usual=(), siblings=0), "--says", "have 90 days")
    assert quoted(found) == [STALE]
    assert "the model gives no answer" in found["summary"]
    assert "right" not in found["summary"]


@pytest.mark.slow
def test_a_source_in_other_words_is_pointed_to_and_not_blamed(shop):
    source = "Returns are accepted for three months."
    shop.says = lambda text: RIGHT if "900000" not in text else WRONG if source in text else NO_IDEA
    found = shop.explain(shop.record(source, build=lambda *args: with_documents(*args, size=3)), "--says", "90 days")
    assert (quoted(found), "only source is wrong" in found["summary"]) == ([], True)
    assert source in found["notes"][found["note_codes"].index("relies_on")]


@pytest.mark.slow
def test_an_edit_is_undone_by_the_next_step_and_shrunk_to(shop):
    def build(number, *rules):
        return with_documents(number, NEEDED) | {
            "messages": [
                {"role": "system", "content": "\n".join([SYSTEM, *rules, "Be brief."])},
                with_documents(number, NEEDED)["messages"][1],
            ]
        }

    subject = shop.serve(*(build(number, *[STALE] * (number >= 12)) for number in range(24)))[-1]
    found = shop.explain(subject, *CHECK, "--shrink", "edit.json")
    assert ([cause["lines"] for cause in found["causes"]], found["triggers"]) == ([[f"+ {STALE}"]], [])
    assert found["next_step"]["edits"] == [[STALE, ""]]
    shop.require_tested_step(found)
    text = Path("edit.json").read_text(encoding="utf-8")
    assert (STALE in text, NEEDED in text, "Parcels" in text) == (True, True, False)


def test_says_needs_words_that_the_answer_has(shop):
    subject = shop.record(STALE, siblings=0)
    shop.provider.requests.clear()
    assert f"Its answer is: {WRONG}" in shop.project.cli("explain", subject, "--says", "60 days", expect=2).stderr
    assert "needs some words" in shop.project.cli("explain", subject, "--says", " ", expect=2).stderr
    assert not shop.provider.requests
    assert playhead.explain(subject, says="HAVE\n 90", max_calls=0).good_means == "satisfy not:contains:have 90"


@pytest.mark.slow
@pytest.mark.parametrize("stale", ['-It\'s $(touch x) `id` "90" days [bold]!', "Say \x1b[2J\x07 ninety days\u202e."])
def test_a_trigger_stays_text_in_the_terminal_and_in_commands(shop, stale):
    shop.says = lambda text: WRONG if json.dumps(stale, ensure_ascii=False)[1:-1] in text else usual_answer(text)

    def build(number, *planted):
        return question("\n".join(["Notes:", *notes(number, *planted), "", asked(number)]))

    found = shop.explain(shop.record(stale, build=build), *CHECK)
    assert quoted(found) == [stale]
    shop.require_tested_step(found)
    shown = shop.project.cli("findings", "show", found["id"]).stdout
    assert not {"\x1b", "\x07", "\u202e"} & set(shown)
    for command in found["next_commands"]:
        assert command in shown
        shop.run(command)


@pytest.mark.slow
def test_the_step_that_asked_for_a_result_is_named(shop, provider):
    opening, answer = question(asked(1), system=NEEDED), provider.answer
    reply = chat_reply(None, finish="tool_calls", tools=[("search", {"for": "returns"})])
    provider.replies(reply)
    (step,) = shop.serve(opening)
    provider.answer = answer
    result = {"role": "tool", "tool_call_id": "call_0", "content": " ".join(notes(1, STALE, size=4))}
    (subject,) = shop.serve(opening | {"messages": [*opening["messages"], reply["choices"][0]["message"], result]})
    assert [(each["text"], each["record"]) for each in shop.explain(subject, *CHECK)["triggers"]] == [(STALE, step)]


@pytest.mark.slow
def test_shrink_keeps_only_the_trigger_and_what_a_right_answer_needs(shop):
    subject = shop.record(STALE, build=lambda *args: with_documents(*args, size=60))
    found = shop.explain(subject, *CHECK, "--shrink", "bugs/stale.json")
    text = Path("bugs/stale.json").read_text(encoding="utf-8")
    assert (STALE in text, NEEDED in text, "Parcels" in text) == (True, True, False)
    assert 1 <= len(set(re.findall(r"\[\d+\] ", text))) <= 2
    assert json.loads(text)["expect"]["checks"] == [CHECK[1]]
    assert found["shrunk"]["size"] < found["shrunk"]["original_size"] / 5
    shop.project.cli("test", "bugs/stale.json", expect=1)
    shop.says = lambda text: RIGHT
    shop.project.cli("test", "bugs/stale.json")


@pytest.mark.slow
def test_shrink_keeps_to_the_cap_and_overwrites_only_a_fixture(shop):
    subject = shop.record(STALE)
    shop.project.write("notes.json", "{}")
    assert "is not a fixture" in shop.project.cli("explain", subject, *CHECK, "--shrink", "notes.json", expect=2).stderr
    assert "Cannot write" in shop.project.cli("explain", subject, *CHECK, "--shrink", "notes.json/a", expect=2).stderr
    assert "--says" in shop.project.cli("explain", subject, "--shrink", "small.json", expect=2).stderr
    assert playhead.findings() == []
    for _ in range(2):
        assert shop.explain(subject, *CHECK, "--shrink", "small.json", "--max-calls", 6)["shrunk"]["failed"]
        assert STALE in Path("small.json").read_text(encoding="utf-8")


@pytest.mark.slow
def test_with_nothing_that_measures_quality_no_score_looks_good(shop):
    subject = shop.record(STALE, siblings=12)
    report = shop.project.cli("explain", subject).stdout
    assert report.startswith("Nothing measures the quality")
    assert "100%" not in report
    assert "--says" in report
    for command in (["ls"], ["show", subject], ["replay", subject, "-n", 2]):
        assert "1.00" not in shop.project.cli(*command).stdout.replace("similarity 1.00", "")
