import pytest

import playhead

from support.replies import question


def store_in(name):
    return f'[store]\npath = "{name}"\n'


def store_used(project, *arguments):
    """An empty store says where it is."""
    return project.cli(*arguments).stderr


def test_the_flag_wins_over_the_variable_and_that_over_the_nearest_file(project, monkeypatch):
    for name in ("playhead", "variable", "before", "after"):
        project.write(f"{name}.toml", store_in(f"{name}-store"))
    assert "playhead-store" in store_used(project, "ls")
    monkeypatch.setenv("PLAYHEAD_CONFIG", "variable.toml")
    assert "variable-store" in store_used(project, "ls")
    assert "before-store" in store_used(project, "--config", "before.toml", "ls")
    assert "after-store" in store_used(project, "--config", "before.toml", "ls", "--config", "after.toml")


def test_the_nearest_file_above_is_found_and_paths_start_from_it(project, monkeypatch):
    project.write("app/playhead.toml", store_in("records"))
    monkeypatch.chdir(project.write("app/src/deep/main.py", "").parent)
    assert str(project.path / "app" / "records") in store_used(project, "ls")


def test_config_may_name_a_folder(project):
    project.write("app/playhead.toml", store_in("records"))
    assert str(project.path / "app" / "records") in store_used(project, "ls", "--config", "app")


def test_with_no_file_a_store_above_is_used(project, monkeypatch):
    (project.path / "playhead.toml").unlink()
    (project.path / ".playhead").mkdir()
    monkeypatch.chdir(project.write("src/main.py", "").parent)
    assert str(project.path / ".playhead") in store_used(project, "ls")


def test_a_named_file_must_exist(project):
    error = project.cli("ls", "--config", "absent.toml", expect=2).stderr
    assert "absent.toml" in error and "playhead init" in error


def test_a_file_saved_on_windows_reads_the_same(project):
    (project.path / "playhead.toml").write_bytes(store_in("größe").replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert str(project.path / "größe") in store_used(project, "ls")


def test_a_file_in_another_encoding_is_refused_with_the_remedy(project):
    (project.path / "playhead.toml").write_bytes(store_in("größe").encode("cp1252"))
    assert "Save it as UTF-8" in project.cli("ls", expect=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ('\xa0\xa0path\xa0=\xa0"a\xa0b"\xa0# it’s “here”', "a\xa0b"),
        ("path = “größe”", "größe"),
        ("# An old line end\rpath = ‘größe’", "größe"),
        ("path = '“a”'", "“a”"),
    ],
)
def test_pasted_spaces_and_quotes_are_read_and_those_in_a_value_stay(project, line, name, encoding):
    (project.path / "playhead.toml").write_text(f"[store]\n{line}\n", encoding=encoding)
    assert playhead.open_store().settings.store_path == project.path / name


def test_a_file_that_notepad_named_is_not_passed_over(project):
    (project.path / "playhead.toml").rename("playhead.toml.txt")
    assert "Rename it to playhead.toml" in project.cli("ls", expect=2).stderr


LOCAL = '[providers.local]\napi = "openai"\nbase_url = "http://127.0.0.1:8080/v1"\n'


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("[stor]", "Unknown key 'stor'. Did you mean 'store'?"),
        ('[store]\npth = "x"', "Unknown key 'store.pth'. Did you mean 'path'?"),
        (LOCAL + 'api_key = "x"', "Unknown key 'providers.local.api_key'. Did you mean 'api_key_env'?"),
        (LOCAL.replace("openai", "antropic"), "providers.local.api cannot be 'antropic'. Did you mean 'anthropic'?"),
        ("[store]\npath = 3", "store.path: expected text in quotes, got a whole number"),
        ('store = "x"', "store: expected a table"),
        (LOCAL + 'timeout_s = "5"', "providers.local.timeout_s: expected a number, got text in quotes"),
        (LOCAL + "timeout_s = 0", "providers.local.timeout_s: expected a number > 0"),
        ('[server]\nallowed_hosts = "a"', "server.allowed_hosts: expected a list"),
        ('[providers.local]\napi = "openai"', "providers.local: add the key base_url"),
        (LOCAL.replace("http://", ""), "providers.local.base_url must be a whole URL"),
        (LOCAL.replace("local", '"a b"'), "'a b' cannot be part of a URL"),
        ("[store\n", "is not valid TOML"),
        ('[store]\npath = "a”\n', "typographic quote ”"),
        ("[server]\nprune_every = 1h\n", "with text and durations in quotes"),
        ('[store]\npath = "C:\\Users"\n', "in single quotes"),
        ('[store]\npath = "D:\\temp"\n', "store.path holds the control character"),
        ('[[evaluators]]\ntype = "regex"\npattern = "\\bsorry\\b"\n', "evaluators[0].pattern holds the control"),
    ],
)
def test_a_fault_names_the_file_the_key_and_the_remedy(project, settings, expected):
    file = project.write("playhead.toml", settings)
    error = project.cli("ls", expect=2).stderr
    assert str(file) in error and expected in error


@pytest.mark.parametrize("settings", [LOCAL + 'api_key_env = "sk-hunter2"', LOCAL.replace("//", "//me:hunter2@")])
def test_a_key_written_in_the_file_is_refused_and_not_repeated(project, settings):
    project.write("playhead.toml", settings)
    error = project.cli("ls", expect=2).stderr
    assert "providers.local" in error and "hunter2" not in error


def test_a_choice_may_have_any_letter_case(project):
    project.write("playhead.toml", LOCAL.replace("openai", "OpenAI"))
    assert project.ls() == []


@pytest.mark.parametrize(
    ("url_variable", "key_variable", "path", "key_header"),
    [
        ("OPENAI_BASE_URL", "OPENAI_API_KEY", "/p/openai/chat/completions", "authorization"),
        ("OPENAI_API_BASE", "OPENAI_API_KEY", "/p/openai/chat/completions", "authorization"),
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/p/anthropic/v1/messages", "x-api-key"),
        ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY", "/p/gemini/v1beta/models/m:generateContent", "x-goog-api-key"),
        ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/p/azure/openai/deployments/m/chat/completions", "api-key"),
    ],
)
def test_built_in_providers_follow_their_sdks_variables(
    project, provider, monkeypatch, url_variable, key_variable, path, key_header
):
    # Should the variable be ignored, this keeps the call from reaching the real provider.
    monkeypatch.setenv("HTTPS_PROXY", provider.url)
    project.write("playhead.toml", "")
    monkeypatch.setenv(url_variable, f"{provider.url}/own/")
    monkeypatch.setenv(key_variable, "key-from-the-variable")
    with project.gateway() as gateway:
        gateway.call(question(), path)
    (request,) = provider.requests
    assert request.path == "/own/" + path.split("/", 3)[3]
    assert request.headers[key_header].endswith("key-from-the-variable")


def test_the_file_wins_over_a_built_in_providers_variable(project, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/from-the-variable")
    with project.gateway() as gateway:
        gateway.call(question())
    assert [request.path for request in provider.requests] == ["/v1/chat/completions"]


def test_a_faulty_variable_is_named(project, monkeypatch):
    project.write("playhead.toml", "")
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:8080")
    assert "OPENAI_BASE_URL" in project.cli("ls", expect=2).stderr


def test_a_tilde_that_names_no_user_is_part_of_the_path(project):
    project.write("~nobody-here/playhead.toml", '[store]\npath = "~old"')
    assert "~nobody-here" in project.cli("show", "last", "--config", "~nobody-here", expect=2).stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ('[prompts]\npath = "a\\u0000"', "NUL"),
        ('[providers.x]\napi = "openai"\nbase_url = "http://a..b/v1"', "must be a whole URL"),
    ],
)
def test_a_path_or_host_that_cannot_exist_is_refused(project, settings, cause):
    project.configure(settings)
    assert cause in project.cli("prompts", "ls", expect=2).stderr
