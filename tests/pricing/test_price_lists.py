"""`playhead prices`."""

import json

import pytest

HEADER = "model,provider,input,cache hit,output,effective date\n"
LIST = HEADER + "big,Maker,1.914,0.0637362,5.742,2026-08-27\n"
RATES = {"input": "1.914", "cache_read": "0.0637362", "output": "5.742"}
ROW = {"id": "big", "input_per_1m": 1.914, "cache_hit": 0.0637362, "output": "5.742", "effectiveDate": "2026-08-27"}


def load(project, text, *options, expect=0):
    return project.cli("prices", "import", project.write("list.txt", text), *options, expect=expect)


def listed(project, *arguments):
    return [json.loads(line) for line in project.cli("prices", "ls", *arguments, "--json").stdout.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        LIST + "Total,,9,,9,\n",
        '\ufeffOur prices\n\nModel,Input ($/1M),Cached input,Output ($/1M),Effective\n,,,,\n big ,$1.914,$0.0637362,5.742,"Aug 27, 2026"\n',  # noqa: E501
        "MODEL;INPUT;CACHE_READ;OUTPUT;VALID FROM\nbig;1,914;0,0637362;5,742;27.08.2026\n",
        "model\tinput/1K\tcache hit/1K\toutput/1K\tdate\nbig\t0.001914\t0.0000637362\t0.005742\t8/27/2026\n",
        "name,model,batch in,input,cached,output,date\nBig One,big,1,1.914,0.0637362,5.742,2026-08-27T00:00+08:00",
        HEADER + "big,,$0.001914 / 1K tokens,$0.0000000637362 per token,5.742/MTok,46261\nauto,,-1,,-1,\n",
        "model;input;cached;output;date\rbig;1,914;0,0637362;5,742;46261,75\r",
        json.dumps([ROW]),
        json.dumps({"data": {"currency": "USD", "models": [ROW]}}),
        '{"effective": "2026-08-27", "prices": {"big": {"input_cost_per_token": 1.914e-6,'
        ' "cache_read_input_token_cost": 6.37362e-8, "output_cost_per_token": 5.742e-6}}}',
    ],
)
def test_lists_read_alike_however_they_are_spelled(project, text):
    load(project, text)
    assert [(row["model"], row["rates"], row["effective"]) for row in listed(project)] == [("big", RATES, "2026-08-27")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LIST + "small,,1,,2,01/02/2026\n", "line 3, effective date: '01/02/2026' could be read as more than one"),
        (LIST + 'small,,"1,234",,2,\n', "line 3, input: '1,234' could mean 1.234 or 1234"),
        ("model;input;output\nbig;1.200;0,5\n", "line 2, input: '1.200' could mean 1.200 or 1200"),
        (LIST + "small,,-2,,2,\n", "'-2' is not a price"),
        ("model,input (руб),output\nbig,1,2\n", "may name another currency"),
        (LIST + "small,,€1,,2,\n", "line 3, input: '€1' is not in US dollars"),
        (LIST + "small,,,,2,\n", "'small' has no input price"),
        (LIST + "small,,1,5,,2,2026-08-27\n", "line 3 has 7 values for 6 columns"),
        (LIST + "big,Maker,1,,2,2026-08-27\n", "two prices for the same date"),
        ("model,input (CNY),output\nbig,1,2\n", "a currency other than US dollars"),
        (json.dumps({"currency": "EUR", "models": [ROW]}), "'EUR' is not US dollars"),
        ('[{"id": "big", "pricing": {"prompt": "0.000002", "completion": "0.00001"}}]', "--per token"),
        ('{"models": [', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        (HEADER, "no row with a price"),
        ("", "no prices were found"),
    ],
)
def test_a_doubtful_list_imports_nothing_and_says_why(project, text, message):
    assert message in load(project, text, expect=2).stderr
    assert listed(project) == []


def test_one_plain_date_shows_how_to_read_the_others(project):
    load(project, HEADER + "big,,1,,2,27/08/2026\nsmall,,1,,2,01/09/2026\n")
    assert [row["effective"] for row in listed(project)] == ["2026-08-27", "2026-09-01"]


def test_options_settle_what_a_list_leaves_open(project):
    load(project, HEADER + "big,Maker,0.000002,,0.00001,01/02/2026\n", "--date-order", "dmy", "--per", "token")
    assert [(row["rates"]["input"], row["effective"]) for row in listed(project)] == [("2", "2026-02-01")]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            json.dumps(
                {"pricing_version": "v7", "checked": "2026-09-10", "source": "https://x.example", "data": [ROW]}
            ),
            [],
        ),
        ("# Version: v7\nChecked,2026-09-10\nSource: https://x.example\n" + LIST, []),
        (LIST, ["--version", "v7", "--checked", "10 Sep 2026", "--source", "https://x.example"]),
    ],
)
def test_the_publishers_version_date_and_source_are_kept(project, text, options):
    load(project, text, *options)
    shown = project.json("prices", "show", "big", "--at", "2026-09-01")
    assert (shown["version"], shown["checked"], shown["source"]) == ("v7", "2026-09-10", "https://x.example")


def test_importing_twice_adds_nothing_and_a_newer_list_adds_dated_rows(project):
    for text in (LIST, LIST, HEADER + "big,Maker,3,,6,2026-10-01\n"):
        load(project, text)
    assert len(listed(project)) == 2
    shown = [project.json("prices", "show", "big", "--at", day) for day in ("2026-09-30", "2026-10-01")]
    assert [each["rates"]["input"] for each in shown] == ["1.914", "3"]
    assert "No price is known" in project.cli("prices", "show", "big", "--at", "2026-08-26", expect=2).stderr


@pytest.mark.parametrize(
    ("rows", "options", "providers"),
    [
        ("big,Maker,1\n", [], ["anthropic", "bedrock", "gemini", "openai", "vertex"]),
        ("big,Maker,1\n", ["--provider", "gemini"], ["gemini"]),
        ("big,OpenAI,1\n", [], ["openai"]),
        ("big,elsewhere,2\nbig,gemini,1\n", [], ["gemini"]),
    ],
)
def test_a_row_holds_at_the_provider_that_charges_it(project, rows, options, providers):
    load(project, HEADER + rows, *options)
    assert sorted(project.json("prices", "show", "big")["applies_to"]) == providers


def test_settings_win_over_lists_and_lists_over_the_bundled_table(project):
    assert project.json("prices", "show", "openai/gpt-4o-mini")["origin"] == "bundled"
    load(project, HEADER + "gpt-4o-mini,,1\n")
    assert project.json("prices", "show", "openai/gpt-4o-mini")["origin"] == "imported"
    project.configure('[[prices]]\nmodel = "gpt-4o-mini"\ninput = 7\n')
    assert "$7 per million tokens" in project.cli("prices", "show", "gpt-4o-mini").stdout
    assert {row["origin"] for row in listed(project, "gpt-4o-m*")} == {"settings", "imported", "bundled"}
    assert len(project.cli("prices", "ls").stdout.splitlines()) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["modèle", "café-größe", "a\N{EN DASH}b"])
def test_a_list_reads_alike_in_each_encoding_that_excel_saves(project, encoding, name):
    file = project.path / "list.csv"
    file.write_bytes(f"model;input;output\r\n{name};0,5;1.200,75\r\n".encode(encoding))
    project.cli("prices", "import", file)
    assert [(row["model"], row["rates"]) for row in listed(project)] == [(name, {"input": "0.5", "output": "1200.75"})]
    file.write_bytes(f"model;input (€);output\r\n{name};1;2\r\n".encode(encoding))
    assert "other than US dollars" in project.cli("prices", "import", file, expect=2).stderr


def test_an_amount_is_never_taken_for_a_unit(project):
    load(project, HEADER + 'big,,1.000,1000,"1,000.00",\n')
    assert listed(project)[0]["rates"] == {"input": "1", "cache_read": "1000", "output": "1000"}


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("checked", "", ""),
        ("checked", "2026-08-01", "2026-09-01"),
        ("effective", "2026-08-01", "2026-08-01"),
        ("effective", "", "2026-09-01"),
    ],
)
def test_the_list_that_was_imported_last_is_in_force(project, column, first, second):
    added = []
    for rate, day in [("1", first), ("2", second), ("1", first), ("1", first), ("2", second)]:
        added.append(json.loads(load(project, f"model,input,{column}\nbig,{rate},{day}\n", "--json").stdout)["added"])
        assert project.json("prices", "show", "big")["rates"]["input"] == rate
    assert added == [1, 1, 1, 0, 1]


def test_an_import_says_when_a_later_date_keeps_another_price_in_force(project):
    load(project, HEADER + "big,Maker,3,,6,2026-09-01\n")
    assert "stays in force, for: big" in load(project, LIST).stderr
