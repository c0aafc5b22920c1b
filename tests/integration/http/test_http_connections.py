"""What a named connection adds to a request: credentials, trust and a proxy."""

import base64
import ssl
import subprocess

import httpx
import pytest
import trustme

from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.kinds.http.proxies import Proxies
from tests.support.certificates import server_tls
from tests.support.service import Reply, Service


@pytest.fixture
def other():
    other = Service()
    yield other
    other.close()


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ("{bearer: t0ken}", "Authorization", "Bearer t0ken"),
        ("{basic: {username: ann, password: s3cret}}", "Authorization", "Basic YW5uOnMzY3JldA=="),
        ("{header: {name: X-Key, value: k3y}}", "X-Key", "k3y"),
    ],
)
async def test_credentials_follow_redirects_but_never_to_another_origin(
    flows, service, other, auth, header, value
):
    flows.write("catchflow", f"connections: {{shop: {{url: $URL/api, auth: {auth}}}}}")
    service.on("/api/a", Reply(302, headers={"Location": "b"}))
    service.on("/api/b", Reply(307, headers={"Location": f"{other.url}/c"}))
    record = await flows.run("steps: [{http: {connection: shop, url: /a, headers: {X-Own: mine}}}]")
    assert record["output"]["body"] == {"path": "/c"}
    assert [request.headers.get(header) for request in service.requests + other.requests] == [
        value,
        value,
        None,
    ]
    assert "X-Own" not in other.requests[0].headers
    record = await flows.run(
        "steps: [{http: {connection: shop, url: '{{ input.url }}'}}]", {"url": other.url}
    )
    assert record["error"]["code"] == "invalid_input" and len(other.requests) == 1


async def test_an_oauth_token_is_cached_and_replaced_when_refused(flows, service):
    service.on("/token", {"access_token": "first-token", "expires_in": 999}, {"access_token": "second-token"})
    service.on("/c", 401, lambda request: {"echo": request.headers["Authorization"]})
    grant = "{token_url: $URL/token, client_id: me, client_secret: hush, scope: orders}"
    flows.write("catchflow", f"connections: {{shop: {{url: $URL, auth: {{oauth2: {grant}}}}}}}")
    record = await flows.run(
        """
        steps:
          - http: {connection: shop, url: a}
          - http: {connection: shop, url: b}
          - http: {connection: shop, url: c, method: POST}
        """
    )
    sent = [(r.path, r.headers["Authorization"].split()[1]) for r in service.requests]
    login = ("/token", base64.b64encode(b"me:hush").decode())
    assert sent == [login, *((p, "first-token") for p in ("/a", "/b", "/c")), login, ("/c", "second-token")]
    assert service.requests[0].body == b"grant_type=client_credentials&scope=orders"
    assert record["output"]["body"] == {"echo": "Bearer [redacted]"}


async def test_a_private_authority_is_trusted_only_by_its_connection(flows):
    secure = Service(server_tls(flows.folder))
    flows.write("catchflow", f"connections: {{shop: {{url: '{secure.url}', ca_file: ca.pem}}}}")
    record = await flows.run(
        f"steps: [{{http: {{connection: shop}}}}, {{id: bare, http: {{url: '{secure.url}'}}}}]"
    )
    secure.close()
    assert (record["error"]["step"], record["error"]["code"], len(secure.requests)) == (
        "bare",
        "tls_error",
        1,
    )


async def test_a_renewed_tls_file_is_taken_up_without_a_restart(flows):
    secure, statuses = Service(server_tls(flows.folder)), []
    ca_file = flows.folder / "ca.pem"
    flows.write("catchflow", f"connections: {{shop: {{url: '{secure.url}', ca_file: ca.pem}}}}")
    flows.write("main", "steps: [{http: {connection: shop}}]")
    async with flows.served():
        for trusted in (trustme.CA().cert_pem.bytes(), ca_file.read_bytes()):
            ca_file.write_bytes(trusted)
            statuses.append((await flows.client.wait(await flows.start()))["status"])
    secure.close()
    assert statuses == ["failed", "completed"]


async def test_a_connections_proxy_carries_its_requests(flows, service, other):
    flows.write(
        "catchflow", f"connections: {{shop: {{url: $URL, proxy: 'http://ann:pw@127.0.0.1:{other.port}'}}}}"
    )
    assert (await flows.run("steps: [{http: {connection: shop, url: /x}}]"))["status"] == "completed"
    (proxied,) = other.requests
    assert proxied.headers["Host"].endswith(str(service.port)) and proxied.headers["Proxy-Authorization"]
    assert not service.requests


@pytest.mark.parametrize("status", [400, 403, 404, 500])
async def test_a_retry_gets_a_new_token_whatever_status_refused_the_old_one(flows, service, status):
    service.on("/token", {"access_token": "revoked-token"}, {"access_token": "second-token"})
    service.on("/a", lambda request: status if "revoked" in request.headers["Authorization"] else 200)
    grant = "{token_url: $URL/token, client_id: me, client_secret: hush}"
    flows.write("catchflow", f"connections: {{shop: {{url: $URL, auth: {{oauth2: {grant}}}}}}}")
    record = await flows.run("steps: [{http: {connection: shop, url: a}, retry: {on: partner, delays: 1ms}}]")
    assert record["error"] is None and len(service.calls("/a")) == 2


@pytest.fixture
def environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


async def test_the_environments_proxy_needs_no_scheme_and_spares_a_network(
    flows, service, other, environment
):
    environment("http_proxy", f"127.0.0.1:{other.port}")
    await flows.run("steps: [{http: {url: $URL/proxied}}]")
    environment("no_proxy", "localhost, 127.0.0.0/8")
    await flows.run("steps: [{http: {url: $URL/direct}}]")
    assert [request.path for request in other.requests + service.requests] == ["/proxied", "/direct"]
    flows.write(
        "catchflow", f"connections: {{shop: {{url: $URL, proxy: 'socks5://127.0.0.1:{other.port}'}}}}"
    )
    record = await flows.run("steps: [{http: {connection: shop}}]")
    assert record["error"]["code"] == "invalid_input" and len(other.requests) == 1


@pytest.mark.parametrize(
    ("rule", "host", "is_exempt"),
    [
        ("*", "shop.test", True),
        (".Shop.test", "shop.test.", True),
        ("a.test shop.test", "api.shop.test", True),
        ("shop.test", "myshop.test", False),
        ("0.0.1", "127.0.0.1", False),
        ("127.0.0.0/8", "localhost", False),
        ("127.0.1.0/24,::/64", "127.0.0.1", False),
        ("::1", "[::1]", True),
    ],
)
def test_no_proxy_covers_what_it_does_in_curl(environment, rule, host, is_exempt):
    environment("ALL_PROXY", "proxy.test")
    environment("NO_PROXY", rule)
    proxy = Proxies().of(httpx.URL(f"https://{host}/"), None, ConnectionResolver(None, "GET"))
    assert (proxy and str(proxy.url)) == (None if is_exempt else "http://proxy.test:1080")


async def test_an_authority_made_by_plain_openssl_is_trusted(flows):
    """Python 3.13 refuses it by default."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    flows.write("names.cnf", "subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {key} -keyout ca.key -out ca.pem -subj /CN=Authority",
        f"req {key} -keyout server.key -out server.csr -subj /CN=Server",
        "x509 -req -in server.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names.cnf -out server.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=flows.folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(flows.folder / "server.pem", flows.folder / "server.key")
    secure = Service(context)
    flows.write("catchflow", f"connections: {{shop: {{url: '{secure.url}', ca_file: ca.pem}}}}")
    record = await flows.run("steps: [{http: {connection: shop}}]")
    secure.close()
    assert record["error"] is None


@pytest.mark.parametrize(("secret", "rest"), [("", "/api"), ("/api", ""), ("/api/", "")])
async def test_a_link_in_an_answer_is_followed_though_the_connections_address_is_a_secret(
    flows, service, monkeypatch, secret, rest
):
    monkeypatch.setenv("CATCHFLOW_SECRET_SHOP", service.url + secret)
    flows.write("catchflow", f"connections: {{shop: '{{{{ secrets.SHOP }}}}{rest}'}}")
    service.on("/api/orders", {"next": f"{service.url}/api/more?page=2"})
    record = await flows.run("""
        steps:
          - {id: first, http: {connection: shop, url: /orders}}
          - http: {connection: shop, url: "{{ first.body.next }}"}
    """)
    assert [request.raw_path for request in service.requests] == ["/api/orders", "/api/more?page=2"]
    assert service.url + secret not in str(record)
