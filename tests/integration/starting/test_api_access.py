import pytest
from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from catchflow import CatchflowError
from catchflow.api import access
from catchflow.api.access import Access
from tests.support.server import bearer, in_process, spawned

OPERATOR, READER = "operator-token-0123456789", "reader-token-0123456789"
START = "/api/flows/main/runs"


@pytest.fixture
async def open_http(flows):
    flows.write("main", "steps: [{set: 1}]")
    async with in_process(flows, Access(max_body=1000)) as http:
        yield http


@pytest.fixture
async def http(flows, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_OPERATOR_TOKENS", f"ops:{OPERATOR}, another-token-0123456789")
    monkeypatch.setenv("CATCHFLOW_READ_TOKENS", READER)
    flows.write("main", "steps: [{set: 1}]")
    async with in_process(flows, Access.configured("127.0.0.1", ["Flows.example.com"])) as http:
        yield http


@pytest.mark.parametrize(
    ("address", "names"),
    [("0.0.0.0", []), ("::", []), ("", []), ("10.0.0.1", []), ("127.0.0.1", ["example.com"])],
)
def test_only_loopback_is_served_without_tokens(client, address, names):
    with pytest.raises(CatchflowError, match="CATCHFLOW_OPERATOR_TOKENS"):
        Access.configured(address, names)


def test_a_short_token_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv("CATCHFLOW_READ_TOKENS", "hunter2")
    with pytest.raises(CatchflowError, match="16 or more") as refused:
        Access.configured("127.0.0.1")
    assert "hunter2" not in str(refused.value)


async def test_every_route_needs_a_token_and_every_change_an_operators(http):
    paths = (await http.get("/api/openapi.json", headers=bearer(READER))).json()["paths"]
    paths = {path: paths[path] for path in paths if path != "/api/health" and not path.startswith("/hooks/")}
    for path, method in ((path, method) for path, methods in paths.items() for method in methods):
        for headers in ({}, bearer(""), bearer(OPERATOR[:-1]), {"Cookie": f"catchflow_session={OPERATOR}"}):
            headers = {name: value.strip() for name, value in headers.items()}
            assert (await http.request(method, path, headers=headers)).status_code == 401
        as_reader = await http.request(method, path, headers=bearer(READER))
        assert (as_reader.status_code == 403) == (method != "get")
    assert (await http.post(START, headers=bearer(OPERATOR))).status_code == 202
    assert (await http.get("/api/health")).json() == {"status": "ok"}


async def test_a_foreign_host_is_refused(open_http):
    for host, status in (("localhost:1", 200), ("[::1]:1", 200), ("localhost.example.com", 403), ("[", 403)):
        assert (await open_http.get("/api/flows", headers={"Host": host})).status_code == status


async def test_with_tokens_the_named_hosts_and_addresses_are_known(http):
    for host, status in (("flows.example.com", 200), ("10.1.2.3:8080", 200), ("other.example.com", 403)):
        assert (await http.get("/api/flows", headers={"Host": host, **bearer(READER)})).status_code == status


async def test_another_site_can_only_link_here(open_http):
    own = str(open_http.base_url).rstrip("/")
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in (
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site", "Origin": own},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ):
        assert (await open_http.post(START, headers=headers)).status_code == 403
        assert (await open_http.get("/api/flows", headers=headers)).status_code == 403
    assert (await open_http.post(START, headers=link)).status_code == 403
    assert (await open_http.get("/api/flows", headers=link)).status_code == 200
    assert (await open_http.post(START, headers={"Origin": own})).status_code == 202


async def test_a_large_body_is_refused_with_or_without_a_length(open_http):
    async def chunks():
        for _ in range(3):
            yield b" " * 600

    for content in (b" " * 1001, chunks()):
        response = await open_http.post(START, content=content, headers={"Content-Type": "application/json"})
        assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")


async def test_a_browser_signs_in_and_returns_to_its_page(http):
    sent_away = await http.get("/api/flows?a=1", headers={"Accept": "text/html"})
    assert sent_away.headers["Location"] == "/login?next=%2Fapi%2Fflows%3Fa%3D1"
    assert "<script>" not in (await http.get("/login", params={"next": '"><script>'})).text
    assert (await http.post("/login", data={"token": "wrong"})).status_code == 401
    signed_in = await http.post("/login", data={"token": READER, "next": "/api/flows?a=1"})
    assert signed_in.headers["Location"] == "/api/flows?a=1"
    assert "HttpOnly" in signed_in.headers["Set-Cookie"] and READER not in signed_in.headers["Set-Cookie"]
    assert [(await http.get("/api/flows")).status_code, (await http.post(START)).status_code] == [200, 403]
    await http.post("/logout")
    assert (await http.get("/api/flows")).status_code == 401
    for elsewhere in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com"):
        assert (await http.post("/login", data={"token": READER, "next": elsewhere})).headers[
            "Location"
        ] == "/"


async def test_a_cookie_is_refused_by_every_server_after_sign_out(http, flows, client):
    async def signed_in():
        response = await http.post("/login", data={"token": OPERATOR})
        return {"Cookie": f"catchflow_session={response.cookies['catchflow_session']}"}

    ended, other = await signed_in(), await signed_in()
    async with spawned(flows, "serve", "--no-worker") as second:
        assert (await second.get("/api/flows", headers=ended)).status_code == 200
        assert (await http.post("/logout", headers=ended)).status_code == 303
        for server in (http, second):
            assert (await server.get("/api/flows", headers=ended)).status_code == 401
            assert (await server.get("/api/flows", headers=other)).status_code == 200
        for cookie, status in ((ended, 401), (other, 200)):
            assert (await second.post("/codec/decode", json={}, headers=cookie)).status_code == status


async def test_while_temporal_is_away_no_cookie_is_trusted_and_no_sign_out_is_claimed(http, monkeypatch):
    async def unavailable(*args, **options):
        raise RPCError("no answer", RPCStatusCode.UNAVAILABLE, b"")

    await http.post("/login", data={"token": READER})
    monkeypatch.setattr(WorkflowHandle, "describe", unavailable)
    monkeypatch.setattr(Client, "start_workflow", unavailable)
    assert (await http.get("/api/flows")).status_code == 503
    assert "still signed in" in (await http.post("/logout")).text


async def test_health_needs_no_call_outside_the_namespace(http, client, monkeypatch):
    """Temporal Cloud refuses the health check to an API key."""

    async def refused(*args, **options):
        raise RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")

    monkeypatch.setattr(client.cluster.temporal.service_client, "check_health", refused)
    assert (await http.get("/api/health")).status_code == 200
    monkeypatch.setattr(client.cluster.temporal.workflow_service, "describe_namespace", refused)
    assert (await http.get("/api/health")).status_code == 503


async def test_a_session_expires(http, monkeypatch):
    monkeypatch.setattr(access, "SESSION_SECONDS", -1)
    cookie = f"catchflow_session={access.new_session(READER)}"
    assert (await http.get("/api/flows", headers={"Cookie": cookie})).status_code == 401
