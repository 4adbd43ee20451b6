"""One record's page, and the bounded views behind it."""

import base64
import json

import pytest

from support.replies import chat_reply, chat_stream, question
from support.shared import real_traffic

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
LARGE_NUMBER = 9007199254740993
MARKUP = '<title>Rules</title> <img src=x onerror="alert(1)">'
ROUTE = '[routes.smart]\ntargets = ["openai/busy", "openai/big"]\n'


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def history(length):
    return {"model": "m", "messages": [{"role": "user", "content": f"turn {n}"} for n in range(length)]}


def first_parts(gateway, body):
    return gateway.get(f"/api/records/{gateway.call(body).id}/view").json["opening"][0]["parts"]


def test_a_long_text_comes_in_stretches_that_join_into_the_whole(gateway):
    text = "".join(f"{n} 🎬 " for n in range(30_000))
    stretches = [first_parts(gateway, question(text))[0]["content"]]
    while "next" in stretches[-1]:
        stretches.append(gateway.get(stretches[-1]["next"]).json)
    assert len(stretches) > 2
    assert "".join(stretch["text"] for stretch in stretches) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: question([image("data:image/png;base64," + "A" * 20_000_000)]),
        lambda: question("word " * 400_000, stop=["x" * 500_000], tools=[{"type": "t" * 500_000}]),
        lambda: question([{"type": "text", "text": "part"}] * 20_000),
        lambda: history(1000),
    ],
    ids=["image", "texts", "parts", "history"],
)
def test_a_large_record_has_a_small_view_and_keeps_its_bytes(gateway, make):
    body = json.dumps(make()).encode()
    address = f"/api/records/{gateway.call(body).id}"
    view, bodies = gateway.get(f"{address}/view"), gateway.get(f"{address}/bodies")
    assert view.json["answer"]["parts"][0]["content"] == {"text": "Hello"}
    assert max(len(view.body), len(bodies.body)) < 30_000
    assert gateway.get(bodies.json[0]["href"]).body == body


def test_only_a_raster_image_is_served_as_its_own_type(gateway):
    drawing = b"<svg xmlns='http://www.w3.org/2000/svg'/>"
    unpadded = base64.urlsafe_b64encode(base64.b64decode(PNG)).decode().rstrip("=")
    urls = [f"data:image/PNG;base64,{unpadded}", f"data:image/svg+xml;base64,{base64.b64encode(drawing).decode()}"]
    views = [part["media"] for part in first_parts(gateway, question([*map(image, urls)]))]
    raster, other = (gateway.get(view["href"]) for view in views)
    assert [view.get("drawable") for view in views] == [True, None]
    assert (raster.headers["content-type"], raster.body) == ("image/png", base64.b64decode(PNG))
    assert (other.headers["content-type"], other.body) == ("application/octet-stream", drawing)
    assert other.headers["content-disposition"] == 'attachment; filename="image.svg"'


def test_what_a_record_lacks_is_refused_with_the_reason(gateway):
    gateway.call(question([image("data:image/png;base64,A"), {"type": "text", "text": "Hi"}]))
    for path, status, reason in [
        ("1", 404, "no message 1"),
        ("-1", 404, "no message -1"),
        ("0/parts/2", 404, "no part 2"),
        ("0/parts/1/media", 404, "no inline media"),
        ("0/parts/0/media", 400, "not valid base64"),
        ("0?start=-1", 400, "start"),
    ]:
        reply = gateway.get(f"/api/records/last/messages/{path}")
        assert (reply.status, reason in reply.json["error"]["message"]) == (status, True), path


def test_many_chunks_are_summed_into_a_few_slices(gateway, provider):
    provider.streams(chat_stream(*["word "] * 2000))
    reply = gateway.call(question(stream=True))
    slices = gateway.get(f"/api/records/{reply.id}/view").json["arrival"]["slices"]
    assert (len(slices), sum(slices)) == (120, len(reply.body))


@pytest.mark.slow
def test_a_record_can_be_read_from_its_conversation_to_its_replays(project, provider, gateway, page):
    project.configure(ROUTE)
    answer = chat_reply("Refunds take five days.", model="big-2026", tools=[("lookup", {"order": LARGE_NUMBER})])
    provider.answer = lambda request: request.reply(*(({}, 503) if request.json["model"] == "busy" else (answer,)))
    remote = f"{provider.url}/cat.png"
    body = history(150) | {"model": "smart", "seed": LARGE_NUMBER}
    body["messages"][0] = {"role": "system", "content": MARKUP}
    body["messages"][1]["content"] = [image(f"data:image/png;base64,{PNG}"), image(remote), image("javascript:void 0")]
    body["messages"][-1] = {"role": "tool", "tool_call_id": "c1", "content": f'{{"id":{LARGE_NUMBER}}}'}
    original = gateway.call(body, headers={"x-playhead-session": "chat/7"}).id
    provider.says("Refunds take nine days.")
    replay = project.json("replay", original, "--force")["replays"][0]["id"]
    calls = len(provider.requests)

    page.goto(f"{gateway.url}/records/{original[:8]}")
    assert MARKUP in page.locator(".message.system").inner_text()
    assert page.url == f"{gateway.url}/records/{original}"
    assert f'"order": {LARGE_NUMBER}' in page.locator(".message.answer").inner_text()
    assert f'"id": {LARGE_NUMBER}' in page.locator(".message.tool").inner_text()
    assert page.locator(".message img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 1
    link = page.get_by_role("link", name="Open at its host")
    assert (link.get_attribute("href"), link.get_attribute("rel")) == (remote, "noreferrer")
    facts = page.locator("main aside").inner_text()
    assert [fact for fact in ("openai/busy 503", "big-2026", "differs", str(LARGE_NUMBER)) if fact not in facts] == []
    assert page.get_by_role("link", name="chat/7").get_attribute("href") == "/sessions/chat%2F7"

    page.get_by_role("button", name="Show 100 of 138 earlier messages").click()
    page.get_by_role("button", name="Show 38 earlier messages").click()
    page.get_by_text("turn 2", exact=True).wait_for()
    assert page.locator(".message.user .parts").all_inner_texts()[1:] == [f"turn {n}" for n in range(2, 149)]

    page.keyboard.press("2")
    own = page.get_by_role("link", name="Download: The caller's own request").get_attribute("href")
    assert gateway.get(own).json == body

    page.keyboard.press("3")
    page.reload()
    assert page.locator(".prose del").inner_text().strip() == "five"
    assert page.locator(".prose ins").inner_text().strip() == "nine"
    page.locator("table").get_by_role("link", name=replay[:8]).click()
    page.get_by_text(f"replay of {original[:8]}").wait_for()
    assert len(provider.requests) == calls


@pytest.mark.slow
def test_a_failure_says_what_to_do_next(provider, gateway, page):
    provider.replies({"error": {"code": "rate_limit_exceeded", "message": MARKUP}}, 429)
    page.goto(f"{gateway.url}/records/{gateway.call(question()).id}")
    said = page.get_by_role("alert").inner_text()
    assert [words for words in (MARKUP, "may retry after a pause", "Replay it sparingly") if words not in said] == []


@pytest.mark.slow
def test_a_record_of_metadata_says_so_and_offers_only_what_works(gateway, page):
    record = gateway.call(question(), headers={"x-playhead-capture": "metadata", "x-playhead-session": "s"}).id
    page.goto(f"{gateway.url}/sessions/s")
    page.get_by_text("Only its metadata was kept").wait_for()
    page.get_by_role("link", name=record[:8]).click()
    page.get_by_text("The request and the answer were not kept").wait_for()
    labels = page.locator("main button, main .button").all_inner_texts()
    assert [label for label in labels if label] == ["Copy id", "Tag"]  # The votes have only icons.


@pytest.mark.slow
def test_a_damaged_image_is_named_and_a_huge_one_waits_to_be_asked_for(gateway, page):
    huge = base64.b64encode(base64.b64decode(PNG) + bytes(15_000_000)).decode()
    record = gateway.call(question([image(f"data:image/png;base64,{data}") for data in ("A", huge)])).id
    page.goto(f"{gateway.url}/records/{record}")
    page.get_by_text("not valid base64").wait_for()
    assert page.locator(".message img").count() == 0
    page.get_by_text("Show the image").click()
    assert page.locator(".message img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 1


@pytest.mark.slow
def test_a_refusal_names_the_control_on_the_page_and_not_a_flag(provider, gateway, page):
    provider.replies({"error": {"code": "invalid_api_key", "message": "No."}}, 401)
    page.goto(f"{gateway.url}/records/{gateway.call(question()).id}/workbench")
    assert "--" not in page.get_by_text("“Force” in the workbench").inner_text()


def test_a_record_and_its_replays_name_the_experiment_that_they_were_part_of(project, gateway):
    original = gateway.call(question()).id
    finding = project.json("explain", original, "--check", "contains:policy", "--max-calls", 12)["id"]
    replay = gateway.get(f"/api/records/{original}/related").json["replays"][0]["id"]
    found = [gateway.get(f"/api/records/{each}/related").json["findings"] for each in (original, replay)]
    assert [[mention["id"] for mention in mentions] for mentions in found] == [[finding], [finding]]
    assert gateway.get(f"/api/records/{gateway.call(question()).id}/related").json == {"replays": [], "findings": []}


SHOW_EACH = """async (ids) => {
  const { navigate } = await import("/static/js/lib/router.js");
  const main = document.querySelector("main");
  const failed = [];
  for (const id of ids) {
    navigate(`/records/${id}`, { replace: true });
    await new Promise((done) => new MutationObserver(done).observe(main, { childList: true }));
    for (const fold of main.querySelectorAll("details")) fold.dispatchEvent(new Event("toggle"));
    await Promise.allSettled([...main.querySelectorAll("img")].map((image) => fetch(image.src)));
    if (!main.querySelector(`[title="${id}"]`) || !main.querySelector(".message.answer")) failed.push(main.innerText);
  }
  return failed;
}"""


@pytest.mark.slow
def test_every_real_exchange_renders(provider, gateway, page):
    traffic, ids = real_traffic(), []
    for real in traffic:
        content_type = real["response_headers"].get("content-type", "")
        provider.replies(real["response_body"].encode(), real["status"], {"content-type": content_type})
        ids.append(gateway.call(real["request_body"].encode(), f"/p/openai{real['path']}").id)
    # Chromium ignores a page's changes to its history past 200 in ten seconds.
    for start in range(0, len(ids), 50):
        page.goto(f"{gateway.url}/records/{ids[start]}")
        page.locator(".message.answer").wait_for()
        assert page.evaluate(SHOW_EACH, ids[start : start + 50]) == []
