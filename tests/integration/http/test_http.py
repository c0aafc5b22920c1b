import asyncio
import base64
import gzip
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook
from temporalio import activity

from catchflow.activities.dispatch.single_step import _SingleStep
from catchflow.hosting.supervisor import free_port
from tests.support.flows import steps_of
from tests.support.service import Reply
from tests.support.waiting import until

JSON = {"Content-Type": "application/json"}


async def test_a_request_is_built_from_expressions_and_its_answer_feeds_the_next(flows, service):
    service.on("/orders/a/b", {"z": 10**25, "items": [1]})
    record = await flows.run(
        """
        steps:
          - id: order
            http:
              url: $URL/orders/{{ input.id }}?kept=1
              query: {tag: [x, "y z"], none: null, flag: true}
              headers: {X-Count: 3}
          - http: {method: post, url: $URL/json, json: "{{ order.body }}"}
          - http: {method: PUT, url: $URL/form, form: {a: "1&2"}}
          - http: {method: PATCH, url: $URL/text, body: "Zoë {{ order.status }}"}
        """,
        {"id": "a/b"},
    )
    get, post, put, patch = service.requests
    assert (get.raw_path, get.headers["X-Count"], get.key) == (
        "/orders/a%2Fb?kept=1&tag=x&tag=y%20z&flag=true",
        "3",
        None,
    )
    assert (post.body, put.body, patch.body.decode()) == (
        b'{"z":10000000000000000000000000,"items":[1]}',
        b"a=1%262",
        "Zoë 200",
    )
    assert len({post.key, put.key, patch.key} - {None}) == 3
    assert record["output"]["body"] == {"path": "/text"} and "content-type" in record["output"]["headers"]


async def test_reads_in_a_row_see_each_others_answers_and_stop_at_a_failure(flows, service):
    service.on("/a", {"next": "b"})
    service.on("/b", Reply(json={"next": "c"}, delay=0.6))
    service.on("/d", 404)
    record = await flows.run(
        """
        steps:
          - {id: a, http: {url: $URL/a}}
          - {id: b, http: {url: "$URL/{{ a.body.next }}"}}
          - {id: c, http: {url: "$URL/{{ b.body.next }}"}}
          - {id: d, http: {url: $URL/d}}
          - {id: e, http: {url: $URL/e}}
        """
    )
    assert [request.path for request in service.requests] == ["/a", "/b", "/c", "/d"]
    assert [step["status"] for step in record["steps"]] == ["completed"] * 3 + ["failed"]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_every_attempt_is_kept_and_waits_its_delay(flows, service, method):
    service.on("/flaky", 503, 500, 429, {"ok": 1})
    record = await flows.run(
        f"steps: [{{http: {{method: {method}, url: $URL/flaky}}, retry: {{delays: [300ms, 50ms, 600ms]}}}}]"
    )
    (step,) = record["steps"]
    assert [a["error"] and a["error"]["status"] for a in step["attempt_history"]] == [503, 500, 429, None]
    times = [request.at for request in service.requests]
    assert times[1] - times[0] >= 0.29 and times[3] - times[2] >= 0.59
    assert (record["status"], step["attempts"], len({r.key for r in service.requests})) == ("completed", 4, 1)


async def test_the_error_has_the_one_shape(flows, service):
    service.on("/x", Reply(503, {"why": "x" * 9000}))
    record = await flows.run(
        """
        messages: {server_error: "The shop is down ({{ error.status }})."}
        steps:
          - id: get
            name: Fetch
            http: {url: "$URL/x", headers: {Authorization: Bearer written-out}}
            retry: {max_attempts: 2, delays: 1ms}
        """
    )
    error = record["error"]
    expected = {"step": "get", "name": "Fetch", "path": "get", "type": "partner", "code": "server_error"}
    expected |= {
        "category": "retryable",
        "retryable": True,
        "status": 503,
        "attempts": 2,
        "outcome_unknown": False,
    }
    assert error | expected == error
    assert error["message"] == "The shop is down (503)."
    assert error["detail"] == f"GET {service.url}/x answered 503 Service Unavailable."
    assert len(error["body"]) < 2100 and error["input"]["headers"] == {"Authorization": "[redacted]"}
    assert error["suggestion"] and error["timestamp"] and error["stack_trace"] is None


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [
        (lambda: "1", 1, 1),
        (lambda: formatdate(time.time() + 3, usegmt=True), 0.5, 3),
        (lambda: "soon", 0.01, 0.01),
    ],
)
async def test_retry_after_is_honoured(flows, service, header, least, most):
    service.on("/busy", lambda _: Reply(429, headers={"Retry-After": header()}), 200)
    record = await flows.run("steps: [{http: {method: POST, url: $URL/busy}, retry: {delays: 10ms}}]")
    assert least <= record["steps"][0]["attempt_history"][0]["retry_in"] <= most
    assert service.requests[1].at - service.requests[0].at >= least


async def test_each_attempt_has_its_own_total_deadline(flows, service):
    service.on("/slow", Reply(delay=1.2))
    record = await flows.run(
        "steps: [{http: {url: $URL/slow}, timeout: [100ms, 500ms, 20s], retry: {delays: [1ms, 1ms]}}]"
    )
    errors = [a["error"] and a["error"]["message"][-13:] for a in record["steps"][0]["attempt_history"]]
    assert errors == ["within 100ms.", "within 500ms.", None]


@pytest.mark.parametrize(
    "unanswered", [Reply(delay=60), Reply(drop=True), Reply(504)], ids=["stall", "drop", "504"]
)
async def test_a_post_in_doubt_is_resent_only_with_a_retry_and_under_the_same_key(flows, service, unanswered):
    service.on("/pay", unanswered)
    flow = "steps: [{http: {method: POST, url: $URL/pay}, timeout: 1500ms%s}]"
    error = (await flows.run(flow % ""))["error"]
    assert (error["outcome_unknown"], error["attempts"], len(service.requests)) == (True, 1, 1)
    service.on("/pay", unanswered, 200)
    assert (await flows.run(flow % ", retry: {delays: 1ms}"))["status"] == "completed"
    first, second, third = (request.key for request in service.requests)
    assert first != second == third


@pytest.mark.parametrize("status", [502, 520, 521, 522, 523, 524])
async def test_a_gateway_that_may_have_passed_a_post_on_leaves_it_in_doubt(flows, service, status):
    service.on("/read", status, 200)
    service.on("/pay", status, 200)
    record = await flows.run("steps: [{http: {url: $URL/read}}, {http: {method: POST, url: $URL/pay}}]")
    is_in_doubt = status in (502, 520, 524)
    assert (len(service.calls("/read")), len(service.calls("/pay"))) == (2, 1 if is_in_doubt else 2)
    assert bool(record["error"] and record["error"]["outcome_unknown"]) == is_in_doubt


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
async def test_only_the_steps_policy_repeats_a_request_whose_connection_dropped(flows, service, method):
    """aiohttp would repeat it, but for a private switch."""
    service.on("/drop", Reply(drop=True))
    await flows.run(
        f"steps: [{{http: {{url: $URL/a}}}}, {{http: {{method: {method}, url: $URL/drop}}, retry: none}}]"
    )
    assert len(service.calls("/drop")) == 1


async def test_a_post_that_could_not_connect_is_not_in_doubt(flows):
    url = f"http://127.0.0.1:{free_port()}/"
    error = (await flows.run(f"steps: [{{http: {{method: POST, url: '{url}'}}, retry: none}}]"))["error"]
    assert (error["code"], error["outcome_unknown"]) == ("connection_failed", False)
    assert error["message"] == f"POST {url} could not connect: Connection refused."


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (lambda: Reply(body=b"not gzip", headers={"Content-Encoding": "gzip"}), "parse_error"),
        (
            lambda: Reply(body=gzip.compress(b"x" * 999)[:-12], headers={"Content-Encoding": "gzip"}),
            "parse_error",
        ),
        (
            lambda: Reply(body=gzip.compress(bytes(2**24)) * 640, headers={"Content-Encoding": "gzip"}),
            "too_large",
        ),
        (lambda: Reply(body=b"{oops", headers=JSON), "parse_error"),
        (lambda: Reply(body=b"[" * 150 + b"]" * 150, headers=JSON), "parse_error"),
    ],
    ids=["broken gzip", "cut gzip", "10 GiB bomb", "bad JSON", "deep JSON"],
)
async def test_an_unreadable_answer_fails_a_read_but_never_a_finished_write(flows, service, reply, code):
    service.on("/odd", reply())
    record = await flows.run(
        "steps: [{id: write, http: {method: POST, url: $URL/odd}}, {id: read, http: {url: $URL/odd}}]"
    )
    write = steps_of(record)["write"]
    assert write["status"] == "completed" and write["output"]["body_error"]
    assert (record["error"]["step"], record["error"]["code"], len(service.requests)) == ("read", code, 2)


async def test_bytes_text_and_gzip_arrive_intact(flows, service):
    data = bytes(range(256))
    service.on("/bytes", Reply(body=data, headers={"Content-Type": "image/png"}))
    service.on(
        "/latin", Reply(body="Zoë".encode("latin-1"), headers={"Content-Type": "text/plain; charset=latin-1"})
    )
    service.on(
        "/zipped", Reply(body=gzip.compress(b"\xef\xbb\xbf[1]"), headers=JSON | {"Content-Encoding": "gzip"})
    )
    record = await flows.run(
        """
        steps:
          - {id: image, http: {url: $URL/bytes}}
          - {id: latin, http: {url: $URL/latin}}
          - {id: zipped, http: {url: $URL/zipped}}
          - http: {method: PUT, url: $URL/copy, body_base64: "{{ image.body }}"}
        output: ["{{ image.encoding }}", "{{ latin.body }}", "{{ zipped.body }}"]
        """
    )
    assert (record["output"], service.calls("/copy")[0].body) == (["base64", "Zoë", [1]], data)


async def test_data_cannot_add_a_header_and_no_cookie_is_kept(flows, service):
    service.on("/login", Reply(headers={"Set-Cookie": "session=1"}))
    record = await flows.run(
        """
        steps:
          - http: {url: $URL/login}
          - http: {url: $URL/next}
          - http: {url: $URL/never, headers: {X-Name: "{{ input.name }}"}}
        """,
        {"name": "a\r\nX-Admin: yes"},
    )
    assert record["error"]["code"] == "invalid_input" and not service.calls("/never")
    assert "Cookie" not in service.calls("/next")[0].headers


async def test_a_redirect_neither_drops_nor_repeats_a_write(flows, service):
    service.on("/moved", Reply(301, headers={"Location": "/create"}))
    service.on("/create", Reply(303, headers={"Location": "/receipt"}))
    service.on("/receipt", 503)
    record = await flows.run("steps: [{http: {method: POST, url: $URL/moved, json: 1}}]")
    assert [(r.method, r.body) for r in service.requests] == [("POST", b"1"), ("POST", b"1"), ("GET", b"")]
    assert record["output"]["status"] == 303 and "503" in record["output"]["body_error"]


async def test_a_redirect_loop_ends(flows, service):
    service.on("/loop", Reply(302, headers={"Location": "/loop"}))
    assert (await flows.run("steps: [{http: {url: $URL/loop}}]"))["error"]["code"] == "bad_redirect"


@pytest.mark.parametrize("status", [301, 302, 303, 307])
async def test_a_redirect_to_a_sign_in_page_delivers_no_alert_message_or_signed_request(
    flows, service, monkeypatch, status
):
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", "whsec_" + base64.b64encode(b"k" * 24).decode())
    service.on("/hook", Reply(status, headers={"Location": "/login"}))
    service.on("/alerts", Reply(status, headers={"Location": "/login"}), 200)
    service.on("/login", Reply(body="<form>Sign in</form>", headers={"Content-Type": "text/html"}))
    record = await flows.run(
        """
        on_failure: {notify: [{http: {url: $URL/alerts}}]}
        steps:
          - {id: chat, slack: {url: $URL/hook, text: Hi}, on_error: continue}
          - http: {method: POST, url: $URL/hook, json: 1, signing_secret: "{{ secrets.HOOK }}"}
        """
    )
    assert steps_of(record)["chat"]["error"]["code"] == record["error"]["code"] == "bad_redirect"
    await until(lambda: len(service.calls("/alerts")) == 2)


@pytest.mark.parametrize(("option", "code"), [("", "bad_redirect"), (", delivery: false", None)])
async def test_a_write_of_an_on_error_flow_is_a_delivery_by_default(flows, service, option, code):
    service.on("/tickets", Reply(302, headers={"Location": "/login"}))
    record = await flows.run(
        f"roles: [on_error]\nsteps: [{{http: {{method: POST, url: $URL/tickets{option}}}}}]"
    )
    assert (record["error"] and record["error"]["code"]) == code


async def test_an_alert_follows_a_receiver_that_has_moved(flows, service):
    service.on("/old", Reply(308, headers={"Location": "/alerts"}))
    await flows.run("on_failure: {notify: [{http: {url: $URL/old}}]}\nsteps: [{fail: broken}]")
    assert [request.path for request in service.requests] == ["/old", "/alerts"]


async def test_an_alert_can_be_signed(flows, service, monkeypatch):
    secret = "whsec_" + base64.b64encode(b"k" * 24).decode()
    monkeypatch.setenv("CATCHFLOW_SECRET_HOOK", secret)
    record = await flows.run(
        """
        on_failure: {notify: [{http: {url: $URL/alerts, signing_secret: "{{ secrets.HOOK }}"}}]}
        steps: [{fail: broken}]
        """
    )
    (alert,) = service.requests
    assert Webhook(secret).verify(alert.body, dict(alert.headers))["flow_run"]["id"] == record["id"]


async def test_an_attempt_that_waited_in_its_worker_until_it_was_given_up_sends_nothing(
    flows, service, monkeypatch
):
    run, has_ended, is_over = _SingleStep.run, asyncio.Event(), asyncio.Event()

    async def late(self, parcel):
        if activity.info().attempt > 1:
            return await run(self, parcel)
        await has_ended.wait()
        try:
            return await run(self, parcel)
        finally:
            is_over.set()

    monkeypatch.setattr(_SingleStep, "run", late)
    flows.write("main", "steps: [{http: {method: POST, url: $URL/pay}, retry: {delays: 1ms}}]")
    async with flows.served():
        assert (await flows.client.wait(await flows.start()))["status"] == "completed"
        has_ended.set()
        await is_over.wait()
    assert [request.path for request in service.requests] == ["/pay"]
