"""A message is written once, each interface names options in its own way, and no code reads what a message says."""

import ast
import re
from decimal import Decimal
from pathlib import Path

import pytest
import typer

import playhead
from playhead.cli import app
from playhead.errors import flag_style
from playhead.text import format_duration, format_money
from playhead.wire import provenance

from support.browser import browser, page  # noqa: F401
from support.replies import question

SOURCE = Path(playhead.__file__).parent
# These are command lines, or write whole commands for people to run.
COMMAND_LINES = (
    "cli/",
    "demo/",
    "experiments/blame/report.py",
    "experiments/explain/report.py",
    "experiments/triage/",
    "formats/findings.py",
    "pytest_plugin/",
    "server/codex.py",
    "server/guard/__init__.py",
    "web/views/curl.py",
)
WHOLE_COMMAND = re.compile(r"`playhead [^`]*`")
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
MESSAGE = re.compile(r"(^|[._])(note|reason|hint|warning|summary|headline|advice)$|^str\((error|refusal)\)$")
TEXT_METHODS = ("startswith", "endswith", "removeprefix", "removesuffix", "replace", "split")


@pytest.fixture(scope="module")
def modules():
    return {path.relative_to(SOURCE).as_posix(): ast.parse(path.read_bytes()) for path in SOURCE.rglob("*.py")}


def strings(node):
    """The texts under a node, without docstrings, and with each f-string in one piece."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        for part in node.values:
            yield from strings(part) if isinstance(part, ast.FormattedValue) else ()
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from strings(child)


def option_calls(node):
    return [each for each in ast.walk(node) if isinstance(each, ast.Call) and getattr(each.func, "id", "") == "option"]


def flags_of(command):
    own = {flag for parameter in command.params for flag in parameter.opts}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


@pytest.mark.slow
def test_library_code_names_a_flag_only_within_a_whole_command(modules):
    found = [
        (name, text)
        for name, tree in modules.items()
        if not name.startswith((*COMMAND_LINES, "errors.py"))
        for text in strings(tree)
        if FLAG.search(WHOLE_COMMAND.sub("", text))
    ]
    assert found == []


@pytest.mark.slow
def test_every_option_that_a_message_names_exists_and_is_worded_when_the_message_is_made(modules):
    calls = [call for tree in modules.values() for call in option_calls(tree)]
    functions = [each for tree in modules.values() for each in ast.walk(tree) if hasattr(each, "returns")]
    in_functions = {call for function in functions for line in function.body for call in option_calls(line)}

    assert len(calls) > 30
    assert [ast.unparse(call) for call in calls if call not in in_functions] == []
    assert {flag_style(call.args[0].value, None) for call in calls} <= flags_of(typer.main.get_command(app))


@pytest.mark.slow
def test_no_code_searches_or_edits_a_message(modules):
    def reads_a_message(node):
        match node:
            case ast.Compare(ast.Constant(str()), [ast.In() | ast.NotIn()], [subject]):
                return MESSAGE.search(ast.unparse(subject))
            case ast.Call(ast.Attribute(subject, method)) if method in TEXT_METHODS:
                return MESSAGE.search(ast.unparse(subject))

    nodes = ((name, node) for name, tree in modules.items() for node in ast.walk(tree))
    assert [(name, ast.unparse(node)) for name, node in nodes if reads_a_message(node)] == []


def test_one_refusal_names_the_option_as_each_interface_takes_it(project, provider, gateway):
    provider.replies({"error": {"code": "invalid_api_key", "message": "No."}}, 401)
    record = gateway.call(question()).id
    with pytest.raises(playhead.ReplayRefused) as in_python:
        playhead.replay(record)
    in_api = gateway.call({}, f"/api/records/{record}/replay").json["error"]
    on_page = gateway.call({}, f"/api/records/{record}/replay", {"x-playhead-client": "page"}).json["error"]
    sentence = str(in_python.value)

    assert "force=True" in sentence
    assert sentence.replace("force=True", "--force") in project.cli("replay", record, expect=2).stderr
    assert in_api["message"] == sentence.replace("force=True", '`"force": true`')
    assert on_page["message"] == sentence.replace("force=True", "“Force” in the workbench")
    assert in_api["code"] == on_page["code"] == in_python.value.code


def test_every_error_of_the_json_api_has_a_code(gateway):
    record = gateway.call(question()).id
    replies = {
        "record_not_found": gateway.get("/api/records/ffffffffffff"),
        "invalid_filter": gateway.get("/api/records?filter=since:never"),
        "not_found": gateway.get("/api/nothing"),
        "invalid_request": gateway.call({"n": "many"}, f"/api/records/{record}/replay"),
        "check_not_allowed": gateway.call({"checks": ["not: Python:a:b"]}, f"/api/records/{record}/replay"),
        "unsupported_media_type": gateway.call({}, "/api/diagnose", {"content-type": "text/plain"}),
    }
    assert [reply.json["error"]["code"] for reply in replies.values()] == list(replies)


def test_the_stored_codes_for_what_a_record_lacks_stay_as_released():
    codes = "BYTES PROMPT SYSTEM_PROMPT ANSWER REQUEST_BODY REPLY_BODY VECTORS MODEL PROVIDER OUTPUT_LIMIT COUNTS"
    assert [getattr(provenance, name) for name in [*codes.split(), "STATUS", "CHUNKS"]] == [
        *("the exact bytes and headers", "the prompt", "the system prompt", "the answer", "the request's body"),
        *("the reply's body", "the vectors", "the model's name", "the provider's name", "the limit on output tokens"),
        *("the provider's token counts", "the reply's status", "the stream's chunks"),
    ]


@pytest.mark.slow
def test_pages_write_money_and_durations_as_the_terminal_does(gateway, page):  # noqa: F811
    amounts = ["0", "0.5", "0.00001235", "0.001", "0.0125", "0.9996", "1", "1.005", "2.675", "1234.5"]
    durations = [0, 0.5, 2.5, 812, 999.4, 999.5, 1150, 1250, 59_949, 59_950, 150_000, 150_500, 7_200_000]
    page.goto(gateway.url)
    module = page.locator("script[type=module]").first.get_attribute("src").rpartition("/")[0] + "/lib/format.js"
    script = "([url, name, values]) => import(url).then((format) => values.map((value) => format[name](value)))"

    assert page.evaluate(script, [module, "money", amounts]) == [format_money(Decimal(each)) for each in amounts]
    assert page.evaluate(script, [module, "duration", durations]) == list(map(format_duration, durations))
