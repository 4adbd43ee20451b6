"""Model calls that no base-URL variable catches. Every host here is on loopback, or made up behind a stub."""

import http.client
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import urllib.request

import httpx2
import openai
import pytest
import trustme

import playhead
from playhead.errors import FixtureError
from playhead.server.guard.rules import make_rules
from playhead.settings import load_settings

from support.provider import Provider
from support.replies import chat_stream, question
from support.shared import needs

MADE_UP = '[providers.far]\napi = "openai"\nbase_url = "http://models.invalid/v1"\n'
BODY = json.dumps(question()).encode()


@pytest.fixture
def fixtures(project, provider):
    provider.says("From the fixture")
    with project.gateway() as gateway:
        gateway.call(question())
    project.cli("promote", "last", "--to", "fixtures")
    provider.says("Live")
    provider.requests.clear()
    return project.path / "fixtures"


@pytest.fixture(autouse=True)
def no_look_ups(monkeypatch):
    """The stub sits below the guard, whichever was there first."""
    real = socket._socket.getaddrinfo

    def look_up(host, *args):
        assert "invalid" not in str(host), f"{host} was looked up"
        return real(host, *args)

    monkeypatch.setattr(socket._socket, "getaddrinfo", look_up)


def by_httpx(url, body):
    return httpx2.post(url, content=body).json()


def by_urllib(url, body):
    return json.load(urllib.request.build_opener().open(url, body))


def by_urllib3(url, body):
    import urllib3

    return urllib3.PoolManager().request("POST", url, body=body).json()


def by_http_client(url, body):
    _, _, address, path = url.split("/", 3)
    link = http.client.HTTPConnection(address)
    link.request("POST", f"/{path}", body)
    return json.load(link.getresponse())


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("post", [by_httpx, by_urllib, by_urllib3, by_http_client])
def test_playback_answers_a_hard_coded_call_and_leaves_other_traffic(fixtures, provider, post):
    with playhead.recording(playback=fixtures) as playing:
        assert text_of(post(f"{provider.url}/v1/chat/completions", BODY)) == "From the fixture"
        assert text_of(post("https://models.invalid/v1/chat/completions", BODY)) == "From the fixture"
        assert text_of(post(f"{provider.url}/v1/messages", b'{"to": "+15550100", "text": "Hi"}')) == "Live"
        assert text_of(post(f"{provider.url}/orders", BODY)) == "Live"
    assert [seen.path for seen in provider.requests] == ["/v1/messages", "/orders"]
    assert f"{provider.url}/v1" in playing.direct
    assert text_of(post(f"{provider.url}/v1/chat/completions", BODY)) == "Live"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "path", ["/v1/responses", "/v1/messages", "/api/chat", "/v1/models/m:generateContent", "/model/m/converse"]
)
def test_a_swallowed_miss_still_fails_the_playback(fixtures, provider, path):
    with pytest.raises(FixtureError), playhead.recording(playback=fixtures):
        assert httpx2.post(provider.url + path, json=question("Other")).status_code == 404
    assert not provider.requests


@pytest.mark.asyncio
async def test_an_async_client_made_earlier_is_guarded_with_no_variables_left(fixtures, provider, monkeypatch):
    client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="k")
    with playhead.recording(playback=fixtures), monkeypatch.context() as patch:
        patch.delenv("PLAYHEAD_GUARD")
        reply = await client.chat.completions.create(**question())
    assert (reply.choices[0].message.content, provider.requests) == ("From the fixture", [])


def test_playback_stops_a_bare_connection_to_a_model_host(project, fixtures):
    project.configure(MADE_UP)
    with (
        pytest.raises(FixtureError, match=r"stopped a connection to models\.invalid:80"),
        playhead.recording(playback=fixtures),
        pytest.raises(ConnectionRefusedError),
    ):
        socket.create_connection(("models.invalid", 80))


def test_an_allowed_host_is_reached(project, fixtures, provider):
    project.configure(f'[fixtures]\nallow_hosts = ["{provider.url[7:]}"]')
    with playhead.recording(playback=fixtures):
        assert text_of(by_httpx(f"{provider.url}/v1/chat/completions", BODY)) == "Live"


def test_a_call_to_a_providers_own_address_is_recorded(project, provider, monkeypatch):
    project.configure(MADE_UP)
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    provider.streams(chat_stream("One", " two"))
    with playhead.recording() as recording:
        client = openai.OpenAI(base_url="http://models.invalid/v1", api_key="k")
        assert list(client.chat.completions.create(**question(), stream=True))
    [record], [seen] = recording.records(), provider.requests
    assert (len(project.ls("provider:far")), record.preview.answer, recording.direct) == (1, "One two", {})
    assert (seen.path, seen.headers["host"]) == ("http://models.invalid/v1/chat/completions", "models.invalid")


def test_a_call_never_follows_a_provider_that_has_moved(project, provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", provider.url)
    project.configure(MADE_UP.replace("models.invalid", "other.invalid"))
    [(_, path)] = [
        pair for pair in make_rules(load_settings(), "http://a:1", "", offline=False).providers if "other" in pair[0]
    ]
    project.configure(MADE_UP)
    with project.gateway() as gateway:
        assert gateway.call(question(), f"{path}/chat/completions").status == 400
    assert not provider.requests


def test_the_recording_client_records_once_and_is_played_back(project, fixtures, provider):
    client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="k", http_client=playhead.http_client())
    with playhead.recording(playback=fixtures):
        assert client.chat.completions.create(**question()).choices[0].message.content == "From the fixture"
    with playhead.recording() as recording:
        client.chat.completions.create(**question())
    assert (len(project.ls()), len(provider.requests), recording.direct) == (2, 1, {})


def test_the_table_of_hosts(project):
    """Only strings are compared."""
    stops = make_rules(load_settings(), "http://127.0.0.1:1", "", offline=True).stops
    hosts = ["eu.api.openai.com", "us-east5-aiplatform.googleapis.com", "bedrock-runtime.eu-west-1.amazonaws.com"]
    assert all(stops(f"{host}:443") for host in [*hosts, "shop.services.ai.azure.com", "API.MISTRAL.AI."])
    others = ["oauth2.googleapis.com", "s3.amazonaws.com", "api.openai.com.example", "notopenrouter.ai", "127.0.0.1"]
    assert not any(stops(f"{host}:443") for host in others)


PYTHON = """
import json, sys, urllib.request, urllib.error
for path in sys.argv[2:]:
    try:
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
        print(json.load(urllib.request.urlopen(sys.argv[1] + path, body))["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        print(error.code)
print(getattr(sys, "customized", None))
"""


@pytest.mark.slow
def test_run_names_the_hosts_that_it_did_not_record(project, provider):
    project.write("own/sitecustomize.py", "import sys; sys.customized = 'mine too'")
    paths = "/other/chat/completions?key=secret-4f1c", "/orders"
    done = project.spawn("run", "--", sys.executable, "-c", PYTHON, provider.url, *paths, env={"PYTHONPATH": "own"})
    assert done.stdout.splitlines() == ["Hello", "Hello", "mine too"]
    assert "did NOT record 1 request" in done.stderr
    assert f"{provider.url}/other (1)" in done.stderr
    assert "secret" not in done.stderr


PASSES_ON = """
import importlib.machinery, importlib.util, os, sys
print("tracer")
others = [each for each in sys.path if each != os.path.dirname(__file__)]
if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
"""


def test_a_programs_own_path_and_start_up_files_work_as_they_did(project, monkeypatch):
    project.write("tracer/sitecustomize.py", PASSES_ON)
    project.write("own/sitecustomize.py", "print('own')")
    project.write("beside.py", "import sys; print(len(sys._playhead_guards))")
    monkeypatch.setenv("PYTHONPATH", f"{os.pathsep}own")
    with playhead.recording():
        environment = os.environ | {"PYTHONPATH": f"tracer{os.pathsep}{os.environ['PYTHONPATH']}"}
        done = subprocess.run([sys.executable, "-P", "-c", "import beside"], env=environment, capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"tracer", b"own", b"1"], b"")


def test_a_mock_that_node_preloads_still_answers(project, fixtures, provider, monkeypatch):
    node = needs(shutil.which("node"), "node")
    project.write("mock.cjs", "globalThis.fetch = async (url) => new Response(url)")
    monkeypatch.setenv("NODE_OPTIONS", "--require ./mock.cjs")
    url = f"{provider.url}/v1/chat/completions"
    program = f"fetch('{url}', {{method: 'POST'}}).then((reply) => reply.text()).then(console.log)"
    with playhead.recording(playback=fixtures):
        assert subprocess.check_output([node, "-e", program], text=True).strip() == url


@pytest.mark.slow
def test_run_lists_the_errors_and_endpoints_that_it_relayed(project, provider):
    provider.replies({"error": {"message": "No"}}, 404)
    program = "import os, sys; sys.argv.insert(1, os.environ['OPENAI_BASE_URL'])" + PYTHON
    done = project.spawn("run", "--", sys.executable, "-c", program, "/chat/completions", "/images/generations")
    assert "404 for POST /to/openai/v1/chat/completions (1). Check the model's name" in done.stderr
    assert "POST openai/images/generations (1)" in done.stderr


NODE = """
const http = require("http"), [base] = process.argv.slice(1);
require("dns").lookup = (host, ...more) => more.at(-1)(new Error("looked up"));
const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: "Hi" }] });
const say = (text) => console.log(JSON.parse(text).choices[0].message.content);
const post = (path) => new Promise((done) => {
  http.request(base + path, { method: "POST" }, async (reply) => done(say((await reply.toArray()).join(""))))
    .on("error", (error) => done(console.log(error.message.slice(0, 8)))).end(body);
});
(async () => {
  say(await (await fetch(base + "/v1/chat/completions", { method: "POST", body })).text());
  say(await (await fetch(new Request(base + "/v1/chat/completions", { method: "POST", body }))).text());
  say(await (await fetch(base + "/orders", { method: "POST", body })).text());
  for (const path of ["/v1/chat/completions", "/orders", "/v1/responses"]) await post(path);
  require("http2").connect("http://models.invalid").on("error", (error) => console.log(error.message.slice(0, 8)));
  require("tls").connect(80, "models.invalid").on("error", (error) => console.log(error.message.slice(0, 8)));
})();
"""


@pytest.mark.slow
def test_node_is_guarded(project, fixtures, provider):
    node = needs(shutil.which("node"), "node")
    project.configure(MADE_UP)
    done = project.spawn("run", "--playback", fixtures, "--", node, "-e", NODE, provider.url)
    played = "From the fixture"
    assert done.stdout.splitlines() == [played, played, "Live", played, "Live", *["Playhead"] * 3], done.stderr
    assert (done.returncode, [seen.path for seen in provider.requests]) == (1, ["/orders"] * 2)
    assert "models.invalid:80" in done.stderr
    done = project.spawn("run", "--json", "--", node, "-e", NODE, provider.url)
    assert json.loads(done.stdout)["direct"] == [{"base_url": f"{provider.url}/v1", "count": 4}]


TUNNELS = """
import sys, urllib.request
for url in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(url, b"{}").status)
    except OSError as error:
        print(str(error).partition("failed: ")[2][:3])
"""
ABSOLUTE = """
import http.client, os, sys
link = http.client.HTTPConnection(os.environ["HTTPS_PROXY"][7:])
link.request("POST", sys.argv[1], b"{}")
print(link.getresponse().status)
"""


@pytest.mark.slow
def test_a_program_without_hooks_is_stopped_by_the_proxy(project, fixtures, provider):
    """`python -I` stands for another language. The user's own proxy is the mock, which refuses every tunnel."""
    project.configure(MADE_UP.replace("http:", "https:"))
    urls = "https://models.invalid/v1/chat/completions", "https://shop.invalid/orders"
    command = "run", "--playback", fixtures, "--", sys.executable, "-I", "-c", TUNNELS
    done = project.spawn(*command, *urls, env={"HTTPS_PROXY": provider.url})
    assert (done.returncode, done.stdout.split()) == (1, ["403", "501"])
    assert "models.invalid:443" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("program", [TUNNELS, ABSOLUTE], ids=["tunnel", "absolute"])
def test_other_https_traffic_passes_the_proxy(project, fixtures, program):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    with Provider(context) as shop:
        command = "run", "--playback", fixtures, "--", sys.executable, "-c", program, f"{shop.url}/orders?a=1"
        done = project.spawn(*command, env={"SSL_CERT_FILE": "ca.pem"})
    assert (done.stdout, [seen.path for seen in shop.requests]) == ("200\n", ["/orders?a=1"])
