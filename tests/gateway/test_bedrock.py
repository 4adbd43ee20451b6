"""Bedrock through AWS's and Anthropic's own clients, against a server that checks every signature."""

import base64
import json
import subprocess
import sys

import anthropic
import botocore.exceptions
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import playhead
from playhead.wire.frames import CONTENT_TYPE, write_event_frame, write_exception_frame

from support.bedrock import ACCESS_KEY, ASK, BEARER, CLAUDE, NOVA, SECRET, TOKEN, VARIABLES, Bedrock, boto, say_hello

CONVERSE = "/model/us.amazon.nova-micro-v1%3A0/converse"
BODY = json.dumps({"messages": ASK["messages"]}).encode()
STRANGER = {"aws_access_key_id": "AKIASTRANGER00000001", "aws_secret_access_key": "a-strangers-secret"}
CLAUDE_ASK = {"model": CLAUDE, "max_tokens": 20, "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def bedrock(project, provider, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    configure(project)
    provider.answer = Bedrock()
    return provider.answer


def configure(project, more="", path="/{region}"):
    project.configure(f'[providers.bedrock]\nbase_url = "{project.upstream}{path}"\n{more}')


def sign_out(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name)


def ask_four_ways(url=None):
    client = boto(url)
    claude = anthropic.AnthropicBedrock(base_url=url, aws_region="eu-west-1", max_retries=0)
    assert claude.base_url.host == "127.0.0.1"
    deltas = [
        event["contentBlockDelta"] for event in client.converse_stream(**ASK)["stream"] if "contentBlockDelta" in event
    ]
    with claude.messages.stream(**CLAUDE_ASK) as stream:
        streamed = stream.get_final_text()
    whole = client.converse(**ASK)["output"]["message"]["content"][0]["text"]
    return [deltas[0]["delta"]["text"], streamed, whole, claude.messages.create(**CLAUDE_ASK).content[0].text]


def kept_bytes(project):
    """All that is stored, both as it lies on disk and unpacked."""
    project.cli("export", "--to", "all.jsonl")
    return b"".join(
        file.read_bytes()
        for file in [*project.path.glob(".playhead/**/*"), project.path / "all.jsonl"]
        if file.is_file()
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["signature", "bearer"])
def test_both_sdks_are_recorded_replayed_and_played_back(project, provider, bedrock, monkeypatch, how):
    if how == "bearer":
        sign_out(monkeypatch)
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", BEARER)
        monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with playhead.recording() as recording:
        assert ask_four_ways() == ["Hi there"] * 4
    records = recording.records()
    assert [(each.outcome, each.response.text, each.usage.output_tokens) for each in records] == [
        ("ok", "Hi there", 3)
    ] * 4

    monkeypatch.setenv("AWS_REGION", "us-west-2")
    for record in records:
        project.cli("promote", record.id, "--to", "fixtures")
        project.cli("replay", record.id)
    assert bedrock.signers == [(ACCESS_KEY, "eu-west-1") if how == "signature" else ("bearer", None)] * 8
    assert all(request.path.startswith("/eu-west-1/model/") for request in provider.requests)
    kept = kept_bytes(project) + b"".join(file.read_bytes() for file in project.path.glob("fixtures/**/*.json"))
    assert not [secret for secret in (SECRET, TOKEN, BEARER, "Signature=") if secret.encode() in kept]

    for name in (*VARIABLES, "AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"):
        monkeypatch.delenv(name, raising=False)
    with playhead.recording(playback="fixtures") as playing:
        assert ask_four_ways() == ["Hi there"] * 4
    assert (playing.played, len(provider.requests)) == (4, 8)


@pytest.mark.slow
def test_run_records_a_program_and_plays_it_back(project, provider, bedrock, monkeypatch):
    program = f"""
import anthropic, boto3
client, claude = boto3.client("bedrock-runtime", "eu-west-1"), anthropic.AnthropicBedrock(aws_region="eu-west-1")
assert "127.0.0.1" in client.meta.endpoint_url and claude.base_url.host == "127.0.0.1"
print(client.converse(**{ASK})["stopReason"], claude.messages.create(**{CLAUDE_ASK}).content[0].text)
"""
    assert project.spawn("run", "--", sys.executable, "-c", program).stdout == "end_turn Hi there\n"
    for record in project.ls():
        project.cli("promote", record["id"], "--to", "fixtures")
    sign_out(monkeypatch)
    played = project.spawn("run", "--playback", "fixtures", "--", sys.executable, "-c", program)
    assert (played.stdout, len(provider.requests)) == ("end_turn Hi there\n", 2)


@pytest.mark.parametrize(
    "session", [STRANGER, STRANGER | {"aws_access_key_id": ACCESS_KEY, "aws_session_token": TOKEN}]
)
def test_a_caller_without_the_secret_does_not_get_the_gateways_signature(project, bedrock, session):
    with playhead.recording(), pytest.raises(botocore.exceptions.ClientError, match='credentials = "aws"'):
        boto(**session).converse(**ASK)
    assert not bedrock.signers
    assert project.ls()[0]["outcome"] == "error"
    assert TOKEN.encode() not in kept_bytes(project)


def test_a_signature_counts_only_for_the_request_that_it_covers(project, bedrock, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with project.gateway() as gateway:

        def signed(**headers):
            request = AWSRequest("POST", gateway.url + CONVERSE, headers, BODY)
            SigV4Auth(Credentials(ACCESS_KEY, SECRET, TOKEN), "bedrock", "eu-west-1").add_auth(request)
            return dict(request.headers)

        assert gateway.call(BODY, CONVERSE).status == 403
        assert gateway.call(BODY.replace(b"Hello", b"Other"), CONVERSE, signed()).status == 403
        assert gateway.call(BODY, CONVERSE.replace("micro", "pro"), signed()).status == 403
        assert gateway.call(BODY, CONVERSE, signed(**{"x-amz-content-sha256": "UNSIGNED-PAYLOAD"})).status == 403
        assert not bedrock.signers
        assert gateway.call(BODY, CONVERSE, signed(**{"x-playhead-token": gateway.token})).status == 200


def test_the_settings_lend_credentials_for_model_calls_alone(project, bedrock):
    configure(project, 'credentials = "aws"\nregion = "us-west-2"')
    with project.gateway() as gateway:
        assert boto(gateway.url, **STRANGER).converse(**ASK)["stopReason"] == "end_turn"
        assert gateway.call(BODY, f"/p/bedrock{CONVERSE}").status == 200
        assert gateway.call(BODY, "/p/bedrock/async-invoke").status == 403
        assert gateway.call(BODY, CONVERSE, {"authorization": "Bearer the-callers-own-key"}).status == 403
    assert bedrock.signers == [(ACCESS_KEY, "us-west-2")] * 2


def test_keys_from_another_profile_or_dotenv_sign_as_themselves(project, bedrock):
    bedrock.keys |= {"AKIAPROFILE": ("profile-secret", None), "AKIADOTENV": ("dotenv-secret", None)}
    project.write("aws-credentials", "[prod]\naws_access_key_id = AKIAPROFILE\naws_secret_access_key = profile-secret")
    project.write(".env", 'AWS_ACCESS_KEY_ID=AKIADOTENV\nAWS_SECRET_ACCESS_KEY="dotenv-secret"\n')
    with playhead.recording():
        boto(profile_name="prod").converse(**ASK)
        boto(aws_access_key_id="AKIADOTENV", aws_secret_access_key="dotenv-secret").converse(**ASK)
    assert [key for key, _ in bedrock.signers] == ["AKIAPROFILE", "AKIADOTENV"]


def test_only_the_gateways_own_program_shares_its_sign_in_and_only_in_the_same_account(project, bedrock, monkeypatch):
    def temporary(account, serial):
        key = "ASIA" + base64.b32encode((1 << 79 | account << 39 | serial).to_bytes(10)).decode()
        return {
            "aws_access_key_id": key,
            "aws_secret_access_key": f"secret-{serial}",
            "aws_session_token": f"token-{serial}-abcd",
        }

    own = temporary(123456789012, 1)
    for name, value in own.items():
        monkeypatch.setenv(name.upper(), value)
    bedrock.keys = {own["aws_access_key_id"]: ("secret-1", "token-1-abcd")}
    with playhead.recording() as recording:
        for url, account in [(recording.url, 123456789012), (None, 210987654321)]:
            with pytest.raises(botocore.exceptions.ClientError, match="does not hold the credentials"):
                boto(url, **temporary(account, 2)).converse(**ASK)
        assert not bedrock.signers
        assert boto(**temporary(123456789012, 2)).converse(**ASK)["stopReason"] == "end_turn"


def test_a_route_signs_the_request_that_it_wrote_and_fails_over_without_credentials(
    project, provider, bedrock, monkeypatch
):
    configure(
        project, f'region = "us-east-1"\n[routes.chat]\ntargets = ["bedrock/{NOVA}", "openai/gpt-4o"]\ncooldown_s = 0'
    )
    ask = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}
    with project.gateway() as gateway:
        assert (
            gateway.call(ask, headers={"authorization": "Bearer openai-key"}).json["choices"][0]["message"]["content"]
            == "Hi there"
        )
        assert bedrock.signers == [(ACCESS_KEY, "us-east-1")]
        sign_out(monkeypatch)
        monkeypatch.setenv("AWS_PROFILE", "gone")
        provider.says("From OpenAI")
        assert gateway.call(ask).json["choices"][0]["message"]["content"] == "From OpenAI"
        assert "no_credentials" in json.dumps(gateway.record())


def test_other_endpoints_and_arns_are_signed_too(project, provider, bedrock):
    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
    with playhead.recording() as recording:
        boto().converse(**ASK | {"modelId": arn})
        bedrock.answer = lambda request: request.reply({"asyncInvokeSummaries": []})
        assert boto().list_async_invokes(maxResults=3)["asyncInvokeSummaries"] == []
    assert (recording.recorded, recording.relayed, len(bedrock.signers)) == (1, 1, 2)


def test_a_bearer_key_with_no_region_goes_nowhere_and_a_short_term_one_names_its_own(project, provider, bedrock):
    signed_url = b"bedrock.amazonaws.com/?X-Amz-Credential=ASIA1%2F20260101%2Fap-south-1%2Fbedrock%2Faws4_request"
    with project.gateway() as gateway:
        assert b"AWS_REGION" in gateway.call(BODY, CONVERSE, {"authorization": f"Bearer {BEARER}"}).body
        gateway.call(
            BODY, CONVERSE, {"authorization": f"Bearer bedrock-api-key-{base64.b64encode(signed_url).decode()}"}
        )
    assert [request.path for request in provider.requests] == [f"/ap-south-1{CONVERSE}"]


def test_each_client_goes_where_its_own_variable_pointed(project, provider, bedrock, monkeypatch):
    project.write(
        "aws-config",
        f"[default]\nservices = own\n[services own]\nbedrock_runtime =\n  endpoint_url = {provider.url}/boto",
    )
    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", f"{provider.url}/claude")
    with playhead.recording():
        ask_four_ways()
    assert [request.path.split("/")[1] for request in provider.requests] == ["boto", "claude"] * 2


def test_credentials_that_the_model_repeats_are_masked_in_its_frames(project, bedrock):
    bedrock.answer = lambda request: say_hello(request, f"{SECRET} {TOKEN}")
    with playhead.recording() as recording:
        assert ask_four_ways() == [f"{SECRET} {TOKEN}"] * 4
    assert {(each.outcome, each.response.text.strip("* ")) for each in recording.records()} == {("ok", "")}


@pytest.mark.slow
@pytest.mark.parametrize("failure", [None, "status", "stream"])
def test_a_shared_call_plays_back_in_boto3(project, bedrock, failure):
    frames = [
        write_event_frame("messageStart", {"role": "assistant"}),
        write_exception_frame("throttlingException", "Slow down"),
    ]
    bedrock.answer = {
        None: say_hello,
        "status": lambda request: request.reply(
            {"message": "Slow down"}, 429, {"x-amzn-errortype": "ThrottlingException:http://internal.amazon.com/"}
        ),
        "stream": lambda request: request.stream(frames, {"content-type": CONTENT_TYPE}),
    }[failure]

    def outcome():
        try:
            return [*boto().converse_stream(**ASK)["stream"]][-1].keys()
        except botocore.exceptions.ClientError as error:
            return type(error).__name__, error.response["Error"]["Code"]

    with playhead.recording():
        live = outcome()
    shared = project.cli("share", "last").stdout
    assert "Hello" not in shared
    assert json.loads(shared)["model"] == NOVA
    project.write("shared/one.json", shared)
    project.cli("promote", "last", "--to", "fixtures")
    for folder in ("fixtures", "shared"):
        with playhead.recording(playback=folder):
            assert outcome() == live


def test_keys_that_a_sign_in_tool_rewrites_are_taken_up(project, bedrock, monkeypatch):
    sign_out(monkeypatch)
    configure(project, 'credentials = "aws"\nregion = "us-west-2"')
    with project.gateway() as gateway:
        for key in ("AKIAFIRST", "AKIATHESECOND"):
            bedrock.keys = {key: ("file-secret", None)}
            project.write("aws-credentials", f"[default]\naws_access_key_id={key}\naws_secret_access_key=file-secret")
            assert gateway.call(BODY, CONVERSE).status == 200


@pytest.mark.slow
def test_the_pytest_plugin_records_boto3_and_plays_it_back(project, provider, bedrock, monkeypatch):
    project.write(
        "test_app.py",
        f"""
import boto3, pytest

made_at_import = boto3.Session().client("bedrock-runtime")

@pytest.mark.playhead
@pytest.mark.parametrize("is_new", [False, True])
def test_hello(is_new):
    client = boto3.client("bedrock-runtime", "eu-west-1") if is_new else made_at_import
    assert "127.0.0.1" in client.meta.endpoint_url
    assert client.converse(**{ASK})["stopReason"] == "end_turn"
""",
    )
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    for mode in ("record", "playback"):
        done = subprocess.run([sys.executable, "-m", "pytest", f"--playhead={mode}"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        for name in [*VARIABLES, "AWS_DEFAULT_REGION"]:
            monkeypatch.delenv(name, raising=False)
    assert len(provider.requests) == 2


@pytest.mark.slow
def test_the_summary_the_record_and_a_replay_say_why_a_call_was_not_signed(project, bedrock, monkeypatch):
    sign_out(monkeypatch)
    program = f"import boto3; boto3.client('bedrock-runtime', 'eu-west-1', **{STRANGER}).converse(**{ASK})"
    summary = project.spawn("run", "--", sys.executable, "-c", program).stderr.partition("Playhead recorded")[2]
    assert f"403 for POST /to/bedrock/model/{NOVA}/converse (1). Playhead must sign each call again" in summary
    project.cli("replay", "last")
    [replay], [call] = project.ls("is:replay"), project.ls("is:call")
    assert "found no AWS credentials" in replay["error_message"]
    assert "must sign each call again" in call["error_message"]
