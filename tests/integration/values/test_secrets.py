import base64
import json
from urllib.parse import quote

from tests.support.service import Reply

SECRET = 'hünter/2+"two" &co'


async def everything_kept(flows, record, caplog):
    runs = [record["id"], *(link["id"] for link in record["on_failure"])]
    histories = [b"".join(e.SerializeToString() for e in (await flows.history(run)).events) for run in runs]
    return b"".join(histories).decode(errors="replace") + json.dumps([record, flows.alerts]) + caplog.text


async def test_a_secret_is_sent_but_never_kept_even_when_echoed(flows, service, monkeypatch, caplog):
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", SECRET)
    basic = [base64.b64encode(f"{user}:{SECRET}".encode()).decode() for user in ("a", "ab", "abc")]
    echoes = [SECRET, json.dumps({"k": SECRET}), quote(SECRET, safe=""), *basic]
    service.on("/ok", lambda request: Reply(json={SECRET: echoes, "b64": request.headers["X-Key"]}))
    service.on("/broken/*", lambda request: Reply(500, body=f"{'x' * 1990}{SECRET} {request.raw_path}"))
    flows.alert_to_service()
    record = await flows.run(
        """
        steps:
          - id: ok
            http: {url: $URL/ok, headers: {X-Key: "{{ secrets.KEY | upper | b64encode }}"}}
          - http: {url: "$URL/broken/{{ secrets.KEY }}?k={{ secrets.key }}"}
            retry: {delays: 1ms}
        """
    )
    assert service.calls("/broken/*")[0].query["k"] == SECRET
    assert record["error"]["status"] == 500 and len(flows.alerts) == 1
    kept = await everything_kept(flows, record, caplog)
    for leak in (
        "hünter",
        "fcnter",
        "BCnter",
        "hü",
        *(form[8:-4] for form in basic),
        service.requests[0].headers["X-Key"],
    ):
        assert leak not in kept


async def test_a_secret_may_be_a_mounted_file_and_a_missing_one_is_named(
    flows, service, monkeypatch, tmp_path
):
    (tmp_path / "TOKEN").write_text("from-a-file\r\n")
    (tmp_path / "FROM_POWERSHELL").write_text("in-utf-16-é\r\n", "utf-16")
    (tmp_path / "LATIN").write_text("in-latin-1-é", "latin-1")
    monkeypatch.setenv("CATCHFLOW_SECRETS_DIR", str(tmp_path))
    flow = "steps: [{http: {url: $URL/x, query: {t: '{{ secrets.%s }}'}}}]"
    await flows.run(flow % "TOKEN")
    error = (await flows.run(flow % "TOKN"))["error"]
    await flows.run(flow % "FROM_POWERSHELL")
    assert "not UTF-8" in (await flows.run(flow % "LATIN"))["error"]["message"]
    assert [request.query["t"] for request in service.requests] == ["from-a-file", "in-utf-16-é"]
    assert error["code"] == "missing_secret" and "CATCHFLOW_SECRET_TOKN" in error["suggestion"]


async def test_input_that_looks_like_a_template_or_like_our_markers_stays_data(flows, service, monkeypatch):
    monkeypatch.setenv("CATCHFLOW_SECRET_KEY", "really-secret")
    given = {
        "text": "{{ secrets.KEY }}",
        "late": ["json"],
        "stored": "payloads/x",
        "plan": {},
        "secrets": {"KEY": 1},
    }
    await flows.run(
        """
        steps:
          - http: {method: POST, url: $URL/a, json: "{{ input }}"}
          - http: {method: POST, url: $URL/b, json: {given: "{{ input }}", key: "{{ secrets.KEY }}"}}
        """,
        given,
    )
    assert [request.json for request in service.requests] == [given, {"given": given, "key": "really-secret"}]


def test_what_a_custom_step_logs_or_prints_is_redacted(flows):
    key = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
    flows.write("catchflow", "modules: chatty.py")
    flows.write(
        "chatty.py",
        """
        import logging, warnings
        from catchflow import step

        @step
        def chatter(key, pin, token):
            own = logging.getLogger("own")
            own.addHandler(logging.FileHandler("own.log"))
            own.propagate = False
            for log in (own, logging.getLogger("other")):
                log.error("Refused %s", pin, exc_info=ValueError(f"bad key {key[:-4]}"))
            print("Using", key, token)
            warnings.warn(f"Old {key}")
            raise KeyError(key[:-2])
        """,
    )
    flows.write(
        "main",
        """
        steps:
          - {id: login, set: {access_token: "{{ 'zq81' * 3 }}"}}
          - call:
              name: chatter
              with: {key: "{{ secrets.KEY }}", pin: "{{ secrets.PIN }}", token: "{{ login.access_token }}"}
        """,
    )
    result = flows.command("run", "main.yaml", CATCHFLOW_SECRET_KEY=key, CATCHFLOW_SECRET_PIN="x7391y")
    own = (flows.folder / "own.log").read_text()
    assert own == "Refused [redacted]\nValueError: bad key [redacted]\n" and own in result.stderr
    assert result.stdout == "Using [redacted] [redacted]\n" and "Old [redacted]" in result.stderr
    assert key[8:20] not in result.stderr
