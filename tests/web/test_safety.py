"""What holds for every route in the API's description."""

import json
import re
from urllib.parse import quote

import pytest

from support.replies import question

JSON = {"content-type": "application/json"}
ODD_TEXTS = ["\0", "9" * 5000, "-1", "nan", "1e999", '"', "\udc80"]
DEEP = ['{"a":' * depth + "1" + "}" * depth for depth in (200, 800, 5000)]
ODD_VALUES = ['"\\u0000"', '"\\ud800"', '["\\u0000"]', "9" * 30, "NaN", "1e999", *DEEP]
PLAIN_VALUES = {"string": "last", "integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


@pytest.fixture
def api(gateway):
    gateway.call(question(), headers={"x-playhead-session": "last"})
    return gateway.get("/api/openapi.json").json


def routes(api, *, reading=None):
    found = [(method.upper(), path, each) for path, methods in api["paths"].items() for method, each in methods.items()]
    return [route for route in found if reading in (None, route[0] == "GET")]


def filled(path, **values):
    return re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], "last"), path)


def effects(project, provider):
    files = {
        path: path.read_bytes() for path in project.path.rglob("*") if path.is_file() and ".playhead" not in path.parts
    }
    return files, len(provider.requests), [(each["id"], each["tags"]) for each in project.ls()]


def test_every_route_is_described(api):
    operations = [operation for _, _, operation in routes(api)]
    assert len({each["operationId"] for each in operations}) == len(operations)
    assert [each["operationId"] for each in operations if not each.get("description")] == []
    assert set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(api))) <= set(api["components"]["schemas"])


def test_other_sites_and_bodies_that_are_not_json_are_refused(api, gateway, project, provider):
    before = effects(project, provider)
    foreign = [("origin", "https://other.example"), ("origin", "null"), ("host", "other.example")]
    for method, path, _ in routes(api):
        for name, value in [*foreign, ("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site")]:
            assert gateway.request(method, filled(path), b"{}", JSON | {name: value}).status == 403, (path, name)
    for method, path, _ in routes(api, reading=False):
        for headers in ({}, {"content-type": "text/plain"}, {"content-type": "application/x-www-form-urlencoded"}):
            assert gateway.request(method, filled(path), b"{}", headers).status == 415, path
    assert effects(project, provider) == before


def test_a_link_from_another_site_opens(api, gateway):
    for path in ("/records/last", "/api/records/last"):
        assert gateway.get(path, {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}).status == 200


def test_a_get_changes_nothing_and_carries_the_security_headers(api, gateway, project, provider):
    before = effects(project, provider)
    for path in ["/", "/static/js/main.js", "/missing", *(path for _, path, _ in routes(api, reading=True))]:
        headers = gateway.get(filled(path)).headers
        assert "default-src 'none'" in headers["content-security-policy"], path
        assert headers["x-content-type-options"] == "nosniff", path
    assert effects(project, provider) == before


@pytest.mark.slow
def test_an_odd_parameter_is_never_a_server_error(api, gateway):
    failed = []
    for method, path, operation in routes(api):
        parameters = operation.get("parameters", [])
        needed = "".join(f"{each['name']}=last&" for each in parameters if each["in"] == "query" and each["required"])
        for name, place in [(each["name"], each["in"]) for each in parameters]:
            for text in [quote(each, errors="surrogatepass") for each in ODD_TEXTS]:
                query = needed + (f"{name}={text}" if place == "query" else "")
                if gateway.request(method, f"{filled(path, **{name: text})}?{query}", b"{}", JSON).status >= 500:
                    failed.append((path, name, text[:20]))
    assert failed == []


@pytest.mark.slow
def test_an_odd_body_is_never_a_server_error(api, gateway):
    failed = []
    for method, path, operation in routes(api, reading=False):
        for body in odd_bodies(operation, api["components"]["schemas"]):
            if gateway.request(method, filled(path), body, JSON).status >= 500:
                failed.append((path, body[:80]))
    assert failed == []


def odd_bodies(operation, schemas):
    """Odd documents, then a plain one with each field odd in turn."""
    yield from [b"\xff", *ODD_VALUES]
    if named := re.search(r'#/components/schemas/([^"]+)', json.dumps(operation.get("requestBody"))):
        schema = schemas[named[1]]
        fields = schema.get("properties", {})
        plain = {name: PLAIN_VALUES.get(fields[name].get("type")) for name in schema.get("required", ())}
        for name in fields:
            yield from (json.dumps(plain | {name: "ODD"}).replace('"ODD"', value) for value in ODD_VALUES)
