import importlib.util

import pytest

import playhead

from support.project import KEY
from support.provider import Provider
from support.replies import embeddings_reply, question
from support.shared import needs


@pytest.fixture
def embedder(project):
    """An embeddings provider, for which a text is how often it says yes and no."""

    def embed(request):
        request.reply(embeddings_reply(*([text.count("yes"), text.count("no")] for text in request.json["input"])))

    with Provider() as server:
        server.answer = embed
        project.configure(
            f'[providers.vectors]\napi = "openai"\nbase_url = "{server.url}/v1"\napi_key_env = "TEST_KEY"\n'
            '[similarity]\nmodel = "vectors/org/small"\n'
        )
        yield server


@pytest.fixture
def replayed(provider, gateway):
    def replay(old, new, **options):
        provider.says(old)
        gateway.call(question())
        provider.says(new)
        return playhead.replay(**options)

    return replay


def test_a_configured_provider_measures_in_one_call_that_lists_leave_out(project, embedder, replayed):
    result = replayed("yes", "yes no", n=3)

    assert [replay.comparison.semantic_similarity_score for replay in result.replays] == [0.7071] * 3
    assert result.summary.mean_similarity == 0.7071
    [call] = embedder.requests
    assert (call.path, call.headers["authorization"]) == ("/v1/embeddings", f"Bearer {KEY}")
    assert call.json == {"model": "org/small", "input": ["yes", "yes no"]}
    assert [len(project.ls(*terms)) for terms in ([], ["is:internal"])] == [1, 1]


def test_neither_a_stored_result_nor_diff_calls_the_embeddings_provider(embedder, replayed):
    result = replayed("yes", "yes no", key="k")
    assert playhead.replay(key="k").replays == result.replays
    assert playhead.diff(result.original, result.replays[0].id).comparison.semantic_similarity_score is None
    assert len(embedder.requests) == 1


def test_the_end_of_a_long_answer_counts(embedder, replayed):
    result = replayed("yes " * 5000, "yes " * 2500 + "no, " * 2500)
    assert result.summary.mean_similarity == pytest.approx(0.7071, abs=0.01)
    assert max(len(text) for call in embedder.requests for text in call.json["input"]) <= 500


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ({"error": {"code": "overloaded"}}, 503, "failed (503 overloaded)"),
        (b"<html>", 200, "unreadable_reply"),
        (embeddings_reply([1, 0]), 200, "for each text"),
        (embeddings_reply([1, 0], [1]), 200, "same size"),
    ],
)
def test_a_failing_embeddings_provider_costs_only_the_score(embedder, replayed, body, status, reason):
    embedder.replies(body, status)
    summary = replayed("yes", "no").summary
    assert (summary.errors, summary.mean_similarity) == (0, None)
    assert reason in summary.no_similarity_reason


@pytest.mark.parametrize(
    ("model", "reason"), [("None", "turned off"), ("small", "PROVIDER/MODEL"), ("opnai/m", "'openai'")]
)
def test_without_a_usable_model_the_score_is_null_and_says_why(replayed, monkeypatch, model, reason):
    monkeypatch.setenv("PLAYHEAD_SIMILARITY", model)
    summary = replayed("yes", "yes").summary
    assert summary.mean_similarity is None
    assert reason in summary.no_similarity_reason


def test_diff_never_downloads_the_local_model(gateway, monkeypatch, tmp_path):
    monkeypatch.delenv("PLAYHEAD_SIMILARITY")
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    found = playhead.diff(gateway.call(question()).id, "last")
    assert found.comparison.semantic_similarity_score is None
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_the_local_model_tells_a_paraphrase_from_another_subject(replayed, monkeypatch):
    needs(importlib.util.find_spec("fastembed"), "the embeddings extra")
    monkeypatch.delenv("PLAYHEAD_SIMILARITY")
    original = "You are eligible for a refund."

    paraphrase = replayed(original, "You qualify to get your money back.")
    unrelated = replayed(original, "Penguins live in Antarctica.")

    assert paraphrase.summary.no_similarity_reason is None
    assert paraphrase.summary.mean_similarity > 0.7 > 0.2 > unrelated.summary.mean_similarity
    assert playhead.diff(paraphrase.original, paraphrase.replays[0].id).comparison.semantic_similarity_score > 0.7
