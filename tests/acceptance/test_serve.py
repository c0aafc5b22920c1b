import asyncio
import signal
import socket

from tests.support.server import run_count, said, spawned
from tests.support.waiting import until


async def output(http, flow):
    return (await http.post(f"/api/flows/{flow}/runs?wait=true")).json().get("output")


async def test_dev_reloads_on_save_and_keeps_the_last_good_version(flows):
    flows.write("main", "steps: [{set: one}]")
    async with spawned(flows, "dev") as http:

        async def gives(flow, expected):
            return await output(http, flow) == expected

        record = (await http.post("/api/flows/main/runs?wait=true")).json()
        assert (record["output"], record["url"]) == ("one", str(http.base_url.join(f"/runs/{record['id']}")))
        assert record["id"] in (await http.get(record["url"])).text
        flows.write("main", "steps: [{set: two}]")
        await until(lambda: gives("main", "two"))
        for number, (broken, problem) in enumerate(
            (("steps: [{sett: 3}]", "'sett'"), ("steps: [{", "main.yaml"))
        ):
            flows.write("main", broken)
            flows.write("fresh", f"steps: [{{set: {number}}}]")
            await until(lambda number=number: gives("fresh", number))
            await said(http.process, problem)
            assert await output(http, "main") == "two"
        await said(http.process, "Keeping the last good version of main.")
        flows.write("catchflow", "conections: {}")
        await said(http.process, "Nothing was reloaded")
        assert await output(http, "main") == "two"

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
