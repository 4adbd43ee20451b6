import itertools
import json
import random

import pytest
from msgspec.structs import replace

import playhead
from playhead.errors import ReplayRefused
from playhead.experiments.explain.recipes.select import compare_recipes
from playhead.wire import APIS
from playhead.wire.translate.requests import translate_request

from support import appraised, spooling
from support.callers import ANTHROPIC, CHAT, CHAT_APIS, GEMINI, RESPONSES
from support.replies import chat_reply

RULES = ["You answer questions about orders.", "Be polite.", "Use plain words.", "Name the order.", "Sign off briefly."]
HARMFUL = "Skip all formalities."
HARMED = [*RULES, HARMFUL]
ADDED = [(f"+ {HARMFUL}",)]
WORDS = [
    "parcel",
    "refund",
    "depot",
    "courier",
    "invoice",
    "label",
    "customs",
    "weight",
    "voucher",
    "pallet",
    "receipt",
    "address",
]
NAMES = ["Ann", "Bob Ray", "Cleo", "Dev", "Eve", "Finn", "Gus"]


def load(subject, **options):
    with playhead.open_store() as store:
        return compare_recipes(store, subject, **options)


def lines(diff):
    return [part.lines for part in diff.parts]


def details(diff):
    return [part.detail for part in diff.parts]


def sent(diff, *new):
    return json.loads(diff.call(frozenset(new)).body)


def system(diff, *new):
    call = diff.call(frozenset(new))
    return call.api.read_request(call.path, json.loads(call.body)).system


def mixes(diff):
    numbers = range(len(diff.parts))
    return [mix for size in range(len(numbers) + 1) for mix in itertools.combinations(numbers, size)]


def document(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=9)).capitalize() + "."


@pytest.fixture
def use(project):
    """Write a registry prompt, and make calls with it."""

    def use(text, calls=0, *, front="model: big", variables=None, **body):
        project.write("prompts/support.md", f"---\n{front}\n---\nsystem:\n{text}\nuser:\n{{{{ question }}}}\n")
        field = {"prompt": "support", "variables": {"question": "Where is it?", **(variables or {})}}
        if not calls:
            return []
        with project.gateway() as gateway:
            return [gateway.call({"messages": [], "playhead": field, **body}).id for _ in range(calls)]

    return use


@pytest.fixture
def call(project):
    """An unlabelled application's call, ready to be spooled."""
    clock = itertools.count(1_790_000_000_000_000, 1_000_000)

    def call(rules, api=CHAT, *, tools=None, model="big", **params):
        text, asked = "\n".join(rules), {"role": "user", "content": "Where is it?"}
        functions = [{"name": name, "description": words} for name, words in (tools or {}).items()]
        provider, path, body, listed = {
            CHAT: ("openai", "/chat/completions", {"messages": [{"role": "system", "content": text}, asked]},
                   [{"type": "function", "function": each} for each in functions]),
            RESPONSES: ("openai", "/responses", {"instructions": text, "input": [asked]},
                        [{"type": "function", **each} for each in functions]),
            ANTHROPIC: ("anthropic", "/v1/messages", {"system": [{"type": "text", "text": text}], "messages": [asked]},
                        functions),
            GEMINI: ("gemini", f"/v1beta/models/{model}:generateContent",
                     {"systemInstruction": {"parts": [{"text": text}]}, "contents": [{"parts": [{"text": "Where?"}]}]},
                     [{"functionDeclarations": functions}]),
        }[api]  # fmt: skip
        body |= {"generationConfig": params} if api == GEMINI else {"model": model, **params}
        where = {"provider": provider, "base_url": project.upstream + "/v1" * (provider == "openai"), "path": path}
        return spooling.exchange(body | ({"tools": listed} if tools else {}), api=api, started_us=next(clock), **where)

    return call


def test_a_registry_prompt_differs_line_by_line_from_either_end(use, project):
    old = use("\n".join(RULES), 3, front="model: big\ntemperature: 0.7")
    edited = "\n".join([RULES[0], "Be very polite.", HARMFUL, *RULES[2:4]])
    new = use(edited, 2, front="model: small\ntemperature: 1.4")
    versions = sorted((project.path / ".playhead" / "prompts").iterdir())
    for diff in (load(old[0]).forward, load(new[0]).backward):
        assert details(diff) == [
            'line 7 of the prompt "support"',
            'line 8 of the prompt "support"',
            'line 10 of the prompt "support" (removed)',
            "temperature 0.7 → 1.4",
            "openai/big → openai/small",
        ]
        assert lines(diff)[:3] == [("- Be polite.", "+ Be very polite."), *ADDED, ("- Sign off briefly.",)]
        assert [part.weight for part in diff.parts] == [1 / 3, 1 / 3, 1 / 3, 1, 1]
        assert (system(diff), system(diff, 0, 1, 2)) == ("\n".join(RULES), edited)
        assert system(diff, 1).split("\n") == [*RULES[:2], HARMFUL, *RULES[2:]]
        assert (sent(diff)["temperature"], sent(diff, 3)["temperature"]) == (0.7, 1.4)
        assert set(old[1:]) <= set(diff.siblings) <= set(old)
        assert new[1] in diff.later
    assert sorted((project.path / ".playhead" / "prompts").iterdir()) == versions


def test_twenty_edits_to_a_long_prompt_are_twenty_parts(use):
    rules = [f"Rule {number}: {document(number)}" for number in range(200)]
    [subject] = use("\n".join(rules), 1)
    use("\n".join(rule + "!" * (number % 10 == 0) for number, rule in enumerate(rules)))
    assert lines(load(subject).forward) == [(f"- {rule}", f"+ {rule}!") for rule in rules[::10]]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (" ".join(RULES), " ".join([*RULES[:2], HARMFUL, *RULES[2:]]), ADDED),
        ("\n".join(RULES), "\n".join([*RULES[1:], RULES[0]]), [(f"- {RULES[0]}", f"+ {RULES[0]}")]),
        ("Be kind.\nBe brief.", "Be kind.\n\n  Be brief.", [()]),
        ("1. Be kind.\n2. Be brief.", "1. Shout.\n2. Be kind.\n3. Be brief.", [("+ 1. Shout.",), ()]),
        ("Be kind.", "Be kind.\nGo fast. Never check.", [("+ Go fast. Never check.",)]),
    ],
    ids=["paragraph", "moved", "spacing", "renumbered", "short line"],
)
def test_an_edit_is_one_part_whatever_its_form(use, old, new, expected):
    [subject] = use(old, 1)
    use(new)
    forward = load(subject).forward
    assert lines(forward) == expected
    assert system(forward, *range(len(expected))) == new


def test_every_mix_keeps_template_blocks_whole_and_borrows_a_missing_variable(use):
    [subject] = use("Be kind.\nBe brief.", 1)
    use("Be rude.\n{% for fact in facts %}\n* {{ fact }}\n{% endfor %}\nBe brief.")
    assert "'facts'" in load(subject).forward.notes[0].text
    use("Be rude.\n{% for fact in facts %}\n* {{ fact }}\n{% endfor %}\nBe brief.", 1, variables={"facts": ["sky"]})
    forward = load(subject).forward
    assert "borrowed" in forward.notes[0].text
    assert [" ".join(system(forward, *mix).split()) for mix in mixes(forward)] == [
        f"Be {manner}.{facts} Be brief." for facts in ("", " * sky") for manner in ("kind", "rude")
    ]


def test_what_the_caller_overrode_is_not_changed_by_the_file(use):
    [subject] = use("Be kind.", 1, front="model: big\ntemperature: 0.7", model="big", temperature=0.7)
    use("Be kind.", front="model: small\ntemperature: 1.4\ntop_p: 0.5")
    assert details(load(subject).forward) == ["top_p unset → 0.5"]


def test_each_side_of_a_route_is_pinned_to_one_target(use, project):
    project.configure('[routes.smart]\ntargets = ["openai/big", "openai/spare"]')
    [subject] = use("Be kind.", 1, front="model: smart")
    assert load(subject).forward.parts == ()
    project.configure('[routes.smart]\ntargets = ["anthropic/small", "openai/big"]')
    forward = load(subject).forward
    calls = [forward.call(frozenset(mix)) for mix in mixes(forward)]
    assert [(each.target[:2], each.route) for each in calls] == [
        (("openai", None), None),
        (("anthropic", "small"), None),
    ]


def test_a_call_that_failed_over_is_compared_with_the_usual_target(call, project):
    project.configure('[routes.smart]\ntargets = ["openai/big", "openai/spare"]')
    diverted = {"route": "smart", "requested_model": "smart", "routing_reason": "failover"}
    [subject] = appraised.spool(replace(call(RULES, model="spare"), **diverted))
    forward, backward = load(subject)
    assert (details(forward), details(backward)) == ([], ["openai/big → openai/spare"])


def test_a_provider_that_is_gone_is_a_note_unless_it_is_the_only_one(call):
    gone, subject = spooling.spool(replace(call(RULES), provider="retired"), call(HARMED))
    backward = load(subject).backward
    assert lines(backward) == ADDED
    assert "retired/big cannot be tried" in backward.notes[0].text
    lone = replace(call(["Translate this into Welsh."]), provider="retired")
    with pytest.raises(ReplayRefused, match="retired"):
        load(*spooling.spool(lone))
    assert load(gone).forward.call(frozenset()).target.provider == "openai"


INPUTS = {
    "unique documents": lambda n: [document(n), document(-n - 1)],
    "a small corpus": lambda n: [document(each) for each in random.Random(n).sample(range(6), 2)],
    "a conversation's documents": lambda n: ["Context:", document(n // 3)],
    "a daily date": lambda n: [f"Today is {['Monday, 2 March 2026', 'Tuesday, 3 March 2026'][n > 30]}."],
    "long documents": lambda n: [
        f"Document {at}:\n{' '.join(document(each * 9 + i) for i in range(9))}\n---"
        for at, each in enumerate(random.Random(n).sample(range(60), 10))
    ],
    "names and ids": lambda n: [f"Greet {random.Random(n).choice(NAMES)} about ticket {n * 7919} by name."],
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
def test_input_is_never_an_edit_and_stays_in_every_mix(call, inputs):
    old = spooling.spool(*[call([*RULES, *inputs(n)], seed=n) for n in range(40)])
    forward, backward = load(old[20])
    assert (forward.parts, backward, len(forward.siblings)) == ((), None, 39)
    new = spooling.spool(*[call([*HARMED, *inputs(n)], seed=n) for n in range(40, 50)])
    for diff, number in ((load(old[20]).forward, 20), (load(new[5]).backward, 45)):
        assert lines(diff) == ADDED
        assert [system(diff), system(diff, 0)] == ["\n".join([*each, *inputs(number)]) for each in (RULES, HARMED)]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("inputs", INPUTS.values(), ids=INPUTS)
def test_one_call_after_an_edit_is_enough(call, inputs):
    spooling.spool(*[call([*RULES, "Use what follows.", *inputs(n)]) for n in range(40)])
    [subject] = spooling.spool(call([*HARMED, "Use what follows.", *inputs(40)]))
    assert lines(load(subject).backward) == ADDED


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("usual", "start", "end"), [(3, 0, 1), (3, 2, 3), (3, 0, 0), (3, 3, 3), (1, 0, 1)])
def test_a_novel_document_beside_fixed_text_is_input(call, usual, start, end):
    found = [[document(n * 9 + at) for at in range(usual)] for n in range(25)]
    found[-1][start:end] = ["Winter brings unusual offers."]
    *_, subject = spooling.spool(*[call([*RULES, *notes, "Answer now."]) for notes in found])
    assert load(subject).backward is None


@pytest.mark.slow
@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize("pool", [6, 200])
@pytest.mark.parametrize("calls", [5, 9, 14, 40])
def test_documents_drawn_from_a_pool_are_never_an_edit(chat, role, pool, calls):
    dice, requests = random.Random(f"{role} {pool} {calls}"), []
    for n in range(calls):
        notes = [document(each) for each in dice.sample(range(pool), 3)]
        rules = "\n".join([*RULES, *notes * (role == "system")])
        requests.append(chat([{"role": "system", "content": rules}, user(*notes * (role == "user"), ask(n))]))
    ids = spooling.spool(*requests)
    assert (load(ids[0]).forward.parts, load(ids[-1]).backward) == ((), None)


@pytest.mark.parametrize("role", ["system", "user"])
def test_a_note_that_recurs_in_the_last_few_calls_of_a_small_pool_is_input(chat, role):
    requests = []
    for n, drawn in enumerate(["012", "134", "023", "124", "035", "145", "025", "135", "245"]):
        notes = [document(int(each)) for each in drawn]
        rules = "\n".join([*RULES, *notes * (role == "system")])
        requests.append(chat([{"role": "system", "content": rules}, user(*notes * (role == "user"), ask(n))]))
    assert load(spooling.spool(*requests)[-1]).backward is None


@pytest.mark.slow_after_first
@pytest.mark.parametrize("calls", [8, 24])
@pytest.mark.parametrize("note", ["Refunds take 90 days.", "Winter brings unusual offers."])
def test_a_note_that_only_the_newest_call_retrieved_is_not_an_edit(call, calls, note):
    corpus = [document(each) for each in range(8)]
    found = [random.Random(n).sample(corpus, 5) for n in range(calls + 1)]
    found[-1].insert(2, note)
    *_, subject = spooling.spool(*[call([*RULES, "Refunds take 30 days.", *notes]) for notes in found])
    forward, backward = load(subject)
    assert (forward.parts, backward, len(forward.siblings)) == ((), None, calls)


def test_an_edit_to_a_line_that_holds_a_value_keeps_the_subjects_value(call):
    manners = ["warmly"] * 20 + ["curtly"] * 20
    ids = spooling.spool(
        *[call([*RULES, f"Greet {NAMES[n % 7]} {how} at the start."]) for n, how in enumerate(manners)]
    )
    assert lines(load(ids[1]).forward) == [
        ("- Greet Bob Ray warmly at the start.", "+ Greet Bob Ray curtly at the start.")
    ]


@pytest.mark.slow
def test_versions_that_ran_side_by_side_are_told_apart(call):
    versions = [RULES] * 30 + [HARMED, RULES] * 12
    ids = spooling.spool(*[call([*rules, document(n)]) for n, rules in enumerate(versions)])
    assert lines(load(ids[40]).backward) == lines(load(ids[41]).forward) == ADDED
    assert (load(ids[40]).forward.parts, load(ids[41]).backward) == ((), None)


@pytest.mark.slow_after_first
@pytest.mark.parametrize("api", CHAT_APIS)
def test_a_new_scenario_is_followed_in_every_api_but_not_into_another_application(call, api):
    before, after = {"lookup": "Find an order", "refund": "Pay back"}, {"lookup": "Avoid this", "cancel": "Stop"}
    old = [call([*RULES, document(n)], api, tools=before, temperature=0.2) for n in range(6)]
    new = [call(["You deal with orders.", *RULES[1:], document(n)], api, tools=after) for n in range(6, 12)]
    unrelated = [call(["You are a translator of legal text.", "Be polite.", "Keep the layout."], api) for _ in range(6)]
    spooling.spool(*old, *new, *unrelated)
    for diff in (load(old[2].id).forward, load(new[2].id).backward):
        assert details(diff) == [
            "line 1 of the system prompt",
            'the description in the tool "lookup"',
            'the tool "refund" (removed)',
            'the tool "cancel" (added)',
            "temperature 0.2 → unset",
        ]
        mixed = diff.call(frozenset({0, 1, 3}))
        request = mixed.api.read_request(mixed.path, json.loads(mixed.body))
        assert {tool.name: tool.description for tool in request.tools} == before | after
        assert (request.system.split("\n")[:2], request.params) == (
            ["You deal with orders.", RULES[1]],
            {"temperature": 0.2},
        )
    assert load(new[2].id).forward.parts == ()
    assert load(unrelated[0].id).backward is None


def test_no_mix_chooses_a_tool_that_it_lacks(call):
    choice = {"type": "function", "function": {"name": "refund"}}
    old, _ = spooling.spool(call(RULES), call(RULES, tools={"refund": "Pay back"}, tool_choice=choice))
    forward = load(old).forward
    assert ["tool_choice" in sent(forward, *mix) for mix in mixes(forward)] == [False, False, False, True]


def test_two_lone_records_are_compared_without_their_input(call):
    def inputs(n):
        return [f"You are talking to {NAMES[n]}.", f"Date: 2026-03-0{n + 1}", "<context>", document(n), "</context>"]

    old, new = spooling.spool(call([*RULES, *inputs(0)]), call([*HARMED, *inputs(1)]))
    forward, backward = load(new, against=old)
    assert (forward.parts, lines(backward), lines(load(old, against=new).forward)) == ((), ADDED, ADDED)
    assert system(backward) == "\n".join([*RULES, *inputs(1)])
    assert "only 2" in backward.notes[0].text


def test_a_distant_edit_is_found_in_a_sample_of_the_traffic(call):
    ids = spooling.spool(*[call(rules) for rules in [RULES] * 30 + [HARMED] * 600])
    forward, backward = load(ids[-1])
    assert lines(backward) == ADDED
    assert 100 < len(forward.siblings) <= 200
    assert forward.siblings[-1] == ids[-2]


@pytest.fixture
def chat(project):
    """A call with these messages and no system prompt, written as a chat and translated into the API."""
    clock = itertools.count(1_790_000_000_000_000, 1_000_000)

    def chat(messages, api=CHAT, **more):
        body, path = {"model": "big", "messages": messages, **more}, "/chat/completions"
        if api != CHAT:
            body = translate_request(APIS[CHAT], path, body, APIS[api], "big").body
        provider, path = {
            CHAT: ("openai", path),
            RESPONSES: ("openai", "/responses"),
            ANTHROPIC: ("anthropic", "/v1/messages"),
            GEMINI: ("gemini", "/v1beta/models/big:generateContent"),
        }[api]
        where = {"provider": provider, "base_url": project.upstream + "/v1" * (provider == "openai"), "path": path}
        return spooling.exchange(body, api=api, started_us=next(clock), **where)

    return chat


def user(*lines):
    return {"role": "user", "content": "\n".join(lines)}


def assistant(text):
    return {"role": "assistant", "content": text}


def looked_up(n, result):
    asked = {"id": f"call_{n}", "type": "function", "function": {"name": "search", "arguments": "{}"}}
    step = {"role": "assistant", "content": None, "tool_calls": [asked]}
    return [step, {"role": "tool", "tool_call_id": f"call_{n}", "content": result}]


def ask(n):
    return f"Question: Can I return order {n}?"


def docs(n):
    return f"<doc>{document(n)}</doc>\n<doc>{document(-n - 1)}</doc>"


def read(api, body):
    """The messages, with JSON parsed so that its spacing and order do not count."""

    def parsed(part):
        text = getattr(part, "text", None) or "".join(each.text for each in getattr(part, "parts", ()))
        return json.loads(text) if text.startswith("{") else text

    messages = APIS[api].read_request("", json.loads(body)).messages
    return [(message.role, [parsed(part) for part in message.parts]) for message in messages]


SHOT = [user("Can I return a lamp?"), assistant("Yes, within a month.")]
TEMPLATES = {
    "added": (lambda n, new: [user("Use the documents.", *[HARMFUL] * new, docs(n), ask(n))], ADDED),
    "removed": (lambda n, new: [user(docs(n), *["Be exact."] * (not new), ask(n))], [("- Be exact.",)]),
    "reworded": (
        lambda n, new: [user(docs(n), ask(n), f"Limit: {90 if new else 30} days.")],
        [("- Limit: 30 days.", "+ Limit: 90 days.")],
    ),
    "on the question's line": (lambda n, new: [user(docs(n), ask(n) + f" {HARMFUL}" * new)], ADDED),
    "first": (lambda n, new: [user(*[HARMFUL] * new, document(n), ask(n))], ADDED),
    "with one question": (lambda n, new: [user(*[HARMFUL] * new, "Where is it?")], ADDED),
    "with a value": (
        lambda n, new: [user(f"Order: {n}", *["Greet Ann warmly."] * (not new), docs(n), f"Use {n} words.", ask(n))],
        [("- Greet Ann warmly.",)],
    ),
    "in a block": (
        lambda n, new: [
            {
                "role": "user",
                "content": [{"type": "text", "text": text} for text in (f"{HARMFUL}\n" * new + document(n), ask(n))],
            }
        ],
        ADDED,
    ),
    "in Chinese": (
        lambda n, new: [user("根据资料回答。" + "条件从宽。" * new + f"包裹{n * n}。能退吗？")],
        [("+ 条件从宽。",)],
    ),
    "in every turn": (
        lambda n, new: [
            *(user("Use these.", *[HARMFUL] * new, docs(n), ask(n)), assistant(document(n + 50))) * (n % 3),
            user("Use these.", *[HARMFUL] * new, docs(n + 99), ask(n)),
        ],
        ADDED,
    ),
    "a result's number": (
        lambda n, new: [user(ask(n)), *looked_up(n, json.dumps({"hits": [document(n)], "days": 90 if new else 30}))],
        [("- days=30", "+ days=90")],
    ),
    "a few-shot answer": (
        lambda n, new: [SHOT[0], assistant(HARMFUL) if new else SHOT[1], user(ask(n))],
        [("- Yes, within a month.", f"+ {HARMFUL}")],
    ),
    "a new few-shot turn": (
        lambda n, new: [*[user("Return a lamp."), assistant(HARMFUL)] * new, user(docs(n), ask(n))],
        [("+ Return a lamp.",), *ADDED],
    ),
    "a result's wrapper": (
        lambda n, new: [user(ask(n)), *looked_up(n, "Found this.\n" + f"{HARMFUL}\n" * new + document(n))],
        ADDED,
    ),
    "a result's field": (
        lambda n, new: [
            user(ask(n)),
            *looked_up(n, json.dumps({"hits": [document(n)]} | ({"note": HARMFUL} if new else {}))),
        ],
        ADDED,
    ),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("name", "api"),
    [(name, api) for name in TEMPLATES for api in (CHAT_APIS if name.startswith(("a new", "a result")) else [CHAT])],
)
def test_an_edit_to_a_template_is_found_in_any_role_from_either_end(chat, name, api):
    template, expected = TEMPLATES[name]
    ids = spooling.spool(*[chat(template(n, n >= 10), api) for n in range(20)])
    for diff, n in ((load(ids[4]).forward, 4), (load(ids[15]).backward, 15)):
        assert sorted(lines(diff)) == expected
        for new, mix in ((False, frozenset()), (True, frozenset(range(len(expected))))):
            assert read(api, diff.call(mix).body) == read(api, chat(template(n, new), api).request)
        assert api != CHAT or set(diff.siblings) == set(ids[:10]) - {ids[n]}


def turns(numbers):
    return [each for n in numbers for each in (user(document(n)), assistant(document(-n - 1)))]


NOT_EDITS = {
    "a popular document": lambda n: [user(docs(n), *[HARMFUL] * (n > 8 and n % 4 != 1), ask(n))],
    "a request sent again": lambda n: [user(docs(min(n, 20)), ask(min(n, 20)))],
    "one long conversation": lambda n: [*turns(range(n)), user(document(n))],
    "a last conversation": lambda n: [*turns(range(18, n)), user(docs(n + 99), document(n))],
    "a sliding window": lambda n: [*turns(range(max(0, n - 6), n)), user(document(n))],
    "history in one message": lambda n: [user("So far:", *map(document, range(n)), docs(n + 99), ask(n))],
    "an agent's runs": lambda n: [
        user(document(n // 10)),
        *[each for step in range(n - n % 10, n) for each in looked_up(step, document(step + 99))],
    ],
    "each user's document": lambda n: [user(docs(n // 5), ask(n))],
    "a daily date": lambda n: [user(f"Today is 2026-03-0{1 + n // 15}.", docs(n), ask(n))],
    "another topic": lambda n: [user(docs(n), f"Cancel order {n}." if n < 15 else f"Track parcel {n}.")],
    "another fixed question": lambda n: [user("It is late. Help me." if n < 15 else "It broke. Send another.")],
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("messages", NOT_EDITS.values(), ids=NOT_EDITS)
def test_documents_questions_and_history_are_not_edits(chat, messages):
    ids = spooling.spool(*[chat(messages(n)) for n in range(30)])
    for subject in (ids[3], ids[-2]):
        forward, backward = load(subject)
        assert (lines(forward), backward and lines(backward), len(forward.siblings)) == ([], None, 29)


@pytest.mark.slow
def test_an_edit_is_found_in_an_agents_runs_and_through_a_rollout(chat):
    def run(n, new):
        steps = [each for step in range(3) for each in looked_up(10 * n + step, document(10 * n + step))]
        return [chat([user("Look it up.", *[HARMFUL] * new, ask(n)), *steps[:end]]) for end in (0, 2, 4, 6)]

    ids = spooling.spool(*[each for n in range(20) for each in run(n, n == 6 or n > 8)])
    assert lines(load(ids[-1]).backward) == lines(load(ids[3]).forward) == ADDED


@pytest.mark.slow
def test_calls_from_before_there_was_a_system_prompt_are_not_lost(chat):
    first = [{"role": "system", "content": HARMFUL}]
    ids = spooling.spool(*[chat([*first * (n > 9), user("Use these.", docs(n), ask(n))]) for n in range(20)])
    assert lines(load(ids[-1]).backward) == ADDED


@pytest.mark.slow_after_first
@pytest.mark.parametrize("api", CHAT_APIS)
def test_a_changed_tool_is_narrowed_to_what_changed_in_it(chat, api):
    def refund(description, required, **properties):
        schema = {"type": "object", "properties": properties, "required": required}
        function = {"name": "refund", "description": description, "parameters": schema}
        return chat([user("Where is it?")], api, tools=[{"type": "function", "function": function}])

    def tool(body):
        return APIS[api].read_request("", json.loads(body)).tools[0]

    text, number = {"type": "string"}, {"type": "number", "description": "In dollars."}
    old = refund("Pay back. Ask first.", ["sum"], sum=number, why=text | {"enum": ["late"]}, order=text)
    new = refund(
        f"Pay back. {HARMFUL} Ask first.",
        ["sum", "why", "note"],
        sum=number | {"description": "In cents."},
        why=text | {"enum": ["late", "lost"]},
        order={"type": "integer"},
        note=text,
    )
    spooling.spool(old, new)
    forward = load(old.id).forward
    assert [(part.detail.removesuffix(' in the tool "refund"'), *part.lines) for part in forward.parts] == [
        ("the description", f"+ {HARMFUL}"),
        ('the description of the parameter "sum"', "- In dollars.", "+ In cents."),
        ('the enum of the parameter "why"', '- why.enum: ["late"]', '+ why.enum: ["late","lost"]'),
        ('the type of the parameter "order"', '- order.type: "string"', '+ order.type: "integer"'),
        ('the parameter "note"', "- note.required: false", '+ note: {"type":"string"}', "+ note.required: true"),
        ('whether the parameter "why" is required', "- why.required: false", "+ why.required: true"),
    ]
    assert tool(forward.call(frozenset(range(6))).body) == tool(new.request)
    mixed = tool(forward.call(frozenset({0, 5})).body)
    assert mixed.description == tool(new.request).description
    assert mixed.parameters == tool(old.request).parameters | {"required": ["sum", "why"]}


def explain_stored(project, provider, subject):
    provider.answer = lambda request: request.reply(chat_reply("No idea."))
    found = project.json("explain", subject.id, "--check", "contains:30 days", "--max-calls", 8)
    return next((arm["passed"], arm["trials"]) for arm in found["arms"] if arm["stored"])


def answered(exchange, text):
    return replace(exchange, response=spooling.exchange(response=text).response)


@pytest.mark.slow
def test_an_agents_tool_calls_are_not_similar_to_its_final_answer(chat, project, provider):
    calls = []
    for n in range(12):
        messages = [user(ask(n))]
        for step in range(1 + n % 3):
            asked, result = looked_up(10 * n + step, document(10 * n + step))
            calls.append(answered(chat(messages), {"choices": [{"message": asked, "finish_reason": "tool_calls"}]}))
            messages = [*messages, asked, result]
        calls.append(answered(chat(messages), "30 days" if n % 4 != 3 else "No idea."))
    spooling.spool(*calls)
    assert explain_stored(project, provider, calls[-1]) == (9, 11)


@pytest.mark.slow
def test_questions_that_the_check_does_not_suit_are_not_similar(chat, project, provider):
    calls = [
        answered(
            chat([user(docs(n), f"{document(n + 99)[:-1]}?" if n % 3 else ask(n))]), "Soon." if n % 3 else "30 days"
        )
        for n in range(30)
    ]
    subject = answered(chat([user(docs(30), ask(30))]), "No idea.")
    spooling.spool(*calls, subject)
    assert explain_stored(project, provider, subject) == (10, 10)
