import re

import pytest

from playhead.conversation import Conversation, Message, Text, Tool
from playhead.wire.scenario import fingerprint

from support.replies import anthropic_reply, gemini_reply, question, responses_reply

APPLICATIONS = [
    "You answer questions about orders. Quote the policy.",
    "You answer questions about invoices. Quote the policy.",
    "You are a helpful assistant. Translate the user's text into French.",
    "You are a helpful assistant. Answer concisely. Translate the user's text into German.",
    "You are a helpful assistant.\nYou are the support agent of Acme Bank.",
    "# Role\nYou are Max, a tutor in mathematics.\n# Rules\nNever give the result away.",
    "You are a helpful assistant. Your job: write SQL.",
    "You triage bug reports.",
    "Use the following pieces of context to answer the question.",
    "Eres un asistente útil. Responde a las preguntas sobre pedidos.",
    "Du bist ein Reiseberater für Bahnreisen. Antworte kurz.",
    "Tu es un conseiller fiscal. Réponds en français.",
    "Ты помощник интернет-магазина. Отвечай кратко.",
    "你是一个有用的助手。请回答关于订单的问题。",
    "あなたは旅行代理店の担当者です。丁寧に答えてください。",
]
VALUES = [
    {"date": "Monday, 2 November 2026", "name": "Ana Silva", "text": "Refunds take five days. Parcels are insured."},
    {"date": "2027-03-14T09:26:53Z", "name": "Bo", "text": "The warranty lasts a year. Review your bill monthly."},
    {
        "date": "Fri Dec 25",
        "name": "Émile",
        "text": "Our shops close early. You must keep the receipt.\nCards work. " * 900,
    },
]
LAYOUTS = [
    "Today is {date}. {fixed}",
    "Current date: {date}\nUser name: {name}\n\n{fixed}",
    "{fixed} The time is {date}. You are talking to {name}.",
    "You are talking to {name}.\n{fixed}",
    "{fixed}\n\nContext:\n{text}",
    "{fixed} Context: {text}",
    "{fixed}\n{text}",
    "{text}\n\n{fixed}",
    "Context: {text}\n\n{fixed}",
    "## Retrieved documents\n1. {text}\n2. {text}\n\n## Instructions\n{fixed}",
    '<documents><document id="{date}">You are a member. {text}</document></documents>{fixed}',
    "```\nYou are a member. {text}\n```\n{fixed}",
    "[1] {text}\n[2] {text}\n\n{fixed}",
]


def scenario(system, *tools):
    messages = (Message("system", (Text(system),)), Message("user", (Text("Hi"),)))
    return fingerprint("openai-chat", Conversation(messages=messages, tools=tuple(Tool(name=name) for name in tools)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dates_names_and_retrieved_text_neither_split_nor_merge_applications(layout):
    names = {fixed: {scenario(layout.format(fixed=fixed, **values)) for values in VALUES} for fixed in APPLICATIONS}
    assert {fixed: found for fixed, found in names.items() if len(found) > 1} == {}
    assert len(set.union(*names.values())) == len(APPLICATIONS)


@pytest.mark.parametrize(
    "template",
    [
        "You are a helpful assistant.\n\n{text}",
        "You are a helpful assistant. Today is {date}.\nContext:\n{text}",
        "You are a helpful assistant.\n<context>{text}</context>\nSpeak like a pirate.",
        "You are a support agent helping {name} with their orders, and today is {date}.",
        "You are the booking agent (date: {date}).",
        "Summarise this text: {text}",
        "Answer from the <context> below.\n<context>\n{text}\n</context>",
        "Support bot of Acme.\nSources:\n{text}",
        "Olet verkkokaupan asiakaspalvelija.\nNimi: {name}\n<docs>{text}</docs>",
    ],
)
def test_values_amid_the_instructions_do_not_split_a_scenario(template):
    assert len({scenario(template.format(**values)) for values in VALUES}) == 1


def test_ids_and_numbers_in_the_first_instruction_do_not_split_a_scenario():
    template = "You are the agent for ticket {} of {} in queue {}."
    assert scenario(template.format("T-41", "a@b.example", 7)) == scenario(template.format("9f3c", "c@d.example", 120))


def test_an_instruction_is_found_in_the_same_sentence_as_a_date():
    assert scenario("Today is 2 May, and you are a travel agent.") == scenario("You are a travel agent.")


def test_an_edit_further_down_keeps_the_scenario():
    assert scenario(APPLICATIONS[0]) == scenario(APPLICATIONS[0].replace("Quote the policy.", "Never apologise."))


def test_applications_behind_a_generic_opener_stay_apart():
    endings = ["", "\nSpeak like a pirate.", "\nKeep to cooking.", " Acme sells shoes.", " Globex sells insurance."]
    assert len({scenario("You are a helpful assistant." + ending) for ending in endings}) == len(endings)


def test_tools_count_but_their_order_does_not():
    assert scenario("", "lookup", "refund") == scenario("", "refund", "lookup") != scenario("", "lookup")


def test_names_are_short_readable_and_safe_in_a_filter():
    assert scenario(APPLICATIONS[0]).startswith("answer-questions-about-")
    assert scenario("", "look_up.Order").startswith("look-up-order-")
    assert scenario("").startswith("chat-")
    assert fingerprint("openai-embeddings", Conversation()) == "embeddings"
    for system in [*APPLICATIONS, "\ud800 <doc" * 9000, "a" * 1_000_000, "`" * 50_001, '" ' * 9000]:
        assert re.fullmatch(r"[a-z-]{1,52}-[0-9a-f]{6}", scenario(system))


def test_one_prompt_has_one_scenario_in_every_api(gateway, provider):
    system = APPLICATIONS[0]
    gemini = {"systemInstruction": {"parts": [{"text": system}]}, "contents": [{"parts": [{"text": "Hi"}]}]}
    ids = [gateway.call(question(system=system)).id]
    for path, body, reply in [
        ("/v1/responses", {"model": "m", "instructions": system, "input": "Hi"}, responses_reply),
        ("/v1/messages", question() | {"system": system, "max_tokens": 9}, anthropic_reply),
        ("/v1beta/models/m:generateContent", gemini, gemini_reply),
    ]:
        provider.replies(reply("Hello"))
        ids.append(gateway.call(body, path).id)
    assert {gateway.record(record_id)["scenario"] for record_id in ids} == {scenario(system)}


def test_the_callers_label_wins_over_the_fingerprint(gateway):
    reply = gateway.call(question(system=APPLICATIONS[0]), headers={"x-playhead-scenario": "billing"})
    assert gateway.record(reply.id)["scenario"] == "billing"
