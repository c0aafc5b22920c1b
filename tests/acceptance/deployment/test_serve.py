import asyncio
import hmac
import signal
import socket

from tests.support.server import run_count, said, spawned
from tests.support.waiting import until


async def output(http, flow):
    return (await http.post(f"/api/flows/{flow}/runs?wait=true")).json().get("output")


async def test_dev_reloads_on_save_and_refuses_a_flow_with_a_mistake(flows):
    flows.write("main", "steps: [{set: one}]")
    async with spawned(flows, "dev") as http:

        async def gives(flow, expected):
            return await output(http, flow) == expected

        async def is_refused(problem):
            return problem in (await http.get("/api/flows/main")).json().get("error", {}).get("message", "")

        record = (await http.post("/api/flows/main/runs?wait=true")).json()
        assert (record["output"], record["url"]) == ("one", str(http.base_url.join(f"/runs/{record['id']}")))
        assert record["id"] in (await http.get(record["url"])).text
        flows.write("main", "steps: [{set: two}]")
        await until(lambda: gives("main", "two"))
        for name, broken, problem in (
            ("main", "steps: [{sett: 3}]", "'sett'"),
            ("main", "steps: [{", "main.yaml:"),
            ("main", "description: no more", "steps"),
            ("catchflow", "conections: {}", "'conections'"),
        ):
            await until(lambda: gives("main", "two"))
            flows.write(name, broken)
            await until(lambda problem=problem: is_refused(problem))
            assert (await http.post("/api/flows/main/runs")).status_code == 409
            await said(http.process, problem)
            flows.write("main", "steps: [{set: two}]")
        await said(http.process, "Until that is fixed, main can't run.")

        flows.write("catchflow", "modules: [steps.py]")
        flows.write("main", "triggers: [{cron: '@yearly'}]\nsteps: [{call: {name: word}}]")
        for word in ("abc", "xyz"):
            flows.write("steps.py", f"import catchflow\n@catchflow.step\ndef word():\n    return '{word}'\n")
            await until(lambda word=word: gives("main", word))
        await said(http.process, "Scheduled main: cron @yearly")
        (flows.folder / "main.yaml").unlink()
        await said(http.process, "Unscheduled main")
        assert (await http.post("/api/flows/main/runs")).status_code == 404
        http.process.send_signal(signal.SIGINT)
        assert http.process.wait(120) == 0
        assert "Traceback" not in http.process.log.read_text()


async def test_under_dev_nothing_reaches_the_old_url_and_a_webhook_waits_for_the_repair(
    flows, service, client
):
    flow = """
        triggers: [{webhook: {secret: "{{ secrets.HOOK }}", signature: github}, input: {n: "{{ body.%s }}"}}]
        steps: [{http: {method: POST, url: $URL/%s, %s: "{{ input }}"}, retry: none}]
    """
    flows.write("main", flow % ("a", "old", "json"))
    service.on("/old", 400)
    body = b'{"a": 1, "b": 2}'
    signed = {"X-Hub-Signature-256": f"sha256={hmac.digest(b'hook-secret', body, 'sha256').hex()}"}
    async with spawned(flows, "dev", CATCHFLOW_SECRET_HOOK="hook-secret") as http:
        failed = (await http.post("/api/flows/main/runs?wait=true")).json()
        flows.write("main", flow % ("b", "new", "jsn"))
        await said(http.process, "main can't run")
        for refused in (
            await http.post("/actions/start", data={"flow": "main", "run_id": flows.task_queue}),
            await http.post(f"/api/runs/{failed['id']}/resume", json={}),
        ):
            assert refused.status_code == 409 and "jsn" in refused.text
        assert "jsn" in flows.command("resume", failed["id"]).stderr
        assert (await client.wait(await flows.start()))["error"]["code"] == "invalid_flow"

        flows.write("main", "steps: [{")
        await said(http.process, "main can't run", times=2)
        assert (await http.post("/hooks/main", content=body)).status_code == 401
        held = (await http.post("/hooks/main", content=body, headers=signed)).json()

        async def is_shown():
            return "1 webhook call held for main" in (await http.get("/flows")).text

        await until(is_shown)
        flows.write("main", flow % ("b", "new", "json"))
        await said(http.process, f"Started {held['id']}")
        assert (await client.wait(held["id"]))["status"] == "completed"
    assert [call.json for call in service.calls("/new")] == [{"n": 2}] and len(service.calls("/old")) == 1


async def test_a_caller_that_is_waiting_when_the_server_stops_learns_the_runs_id(flows, client):
    flows.write("main", "steps: [{set: 1}]")
    async with spawned(flows, "serve", "--no-worker") as http:
        waiting = asyncio.create_task(http.post("/api/flows/main/runs?wait=true&timeout=600"))
        await until(lambda: run_count(flows))
        http.process.terminate()
        response = await waiting
        assert (response.status_code, http.process.wait(120)) == (202, 0)
    async with flows.served():
        assert (await client.wait(response.json()["id"]))["output"] == 1


def test_serve_refuses_an_open_address_without_tokens_and_a_port_in_use(flows):
    refused = flows.command("serve", "--host", "0.0.0.0")
    assert refused.returncode == 2 and "CATCHFLOW_OPERATOR_TOKENS" in refused.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = flows.command("serve", "--port", taken.getsockname()[1])
    assert refused.returncode == 2 and "Address already in use" in refused.stderr


async def test_a_worker_makes_the_schedules_and_schedules_shows_them(flows, client):
    flow = flows.write("main", "triggers: [{cron: 30 2 1 1 *, timezone: Europe/Berlin}]\nsteps: [{set: 1}]")
    await said(flows.worker(), "Serving 1 flow")
    await until(lambda: client.schedules(flows.task_queue))
    shown = flows.command("schedules").stdout
    assert "main  cron 30 2 1 1 * (Europe/Berlin)" in shown and shown.count("-01-01 02:30:00 CET") == 3
    flow.unlink()
    assert flows.command("schedules", "--prune", ".", "--json").json == []
