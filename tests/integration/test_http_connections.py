"""What a named connection adds to a request: credentials, trust and a proxy."""

import base64

import pytest
import trustme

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
