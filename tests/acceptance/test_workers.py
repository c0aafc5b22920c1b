import asyncio
import os
import signal
import threading

from tests.support.server import said
from tests.support.service import Reply
from tests.support.status import log_entries, status_of
from tests.support.tls_proxy import forwarding
from tests.support.waiting import until


async def test_a_worker_waits_for_temporal_and_is_ready_only_while_it_answers(flows, client):
    flows.write("main", "steps: [{set: 7}]")
    async with forwarding(os.environ["TEMPORAL_ADDRESS"], is_open=False) as proxy:
        flows.env |= {"TEMPORAL_ADDRESS": f"127.0.0.1:{proxy.port}", "CATCHFLOW_STATUS_PORT": "0"}
        worker, stopped = flows.worker(CATCHFLOW_LOG_FORMAT="json"), flows.worker()
        impatient = flows.worker(CATCHFLOW_TEMPORAL_WAIT="1s", CATCHFLOW_LOG_FORMAT="json")
        status = await status_of(worker, ready=False)
        assert (await status.says("/readyz", "waiting for Temporal")).status_code == 503
        assert (await status.get("/healthz")).status_code == 200
        assert "catchflow_temporal_up 0.0" in (await status.get("/metrics")).text

        await said(stopped, "Waiting for it.")
        stopped.terminate()
        assert [await asyncio.to_thread(process.wait) for process in (stopped, impatient)] == [0, 1]
        assert log_entries(impatient)[-1]["event"] == "fatal"

        proxy.is_open = True
        assert (await client.wait(await flows.start()))["output"] == 7
        await status.says("/readyz", "ok")
        proxy.cut()
        await status.says("/readyz", "waiting for Temporal")
        proxy.is_open = True
        await status.says("/readyz", "ok")
        assert (await client.wait(await flows.start()))["output"] == 7
        assert "waiting_for_temporal" in {entry["event"] for entry in log_entries(worker)}


async def test_a_draining_worker_is_alive_and_not_ready_and_another_on_its_host_goes_on(
    flows, service, client
):
    gate = threading.Event()
    service.on("/pay", Reply(json="paid", gate=gate))
    flows.write(
        "main",
        "steps: [{id: pay, http: {method: POST, url: $URL/pay}, timeout: 3m}, {set: '{{ pay.body }}'}]",
    )
    first = flows.worker(CATCHFLOW_STATUS_PORT="0", CATCHFLOW_DRAIN="3m")
    status, run_id = await status_of(first), await flows.start()
    await until(lambda: service.requests)
    clash = await asyncio.to_thread(flows.command, "worker", "--status-port", status.port)
    assert clash.returncode == 2 and "--status-port of its own" in clash.stderr
    await status_of(flows.worker(CATCHFLOW_STATUS_PORT="0"))

    first.terminate()
    assert (await status.says("/readyz", "draining")).status_code == 503
    assert (await status.get("/healthz")).status_code == 200
    gate.set()
    assert await asyncio.to_thread(first.wait) == 0
    assert (await client.wait(run_id))["output"] == "paid" and len(service.requests) == 1


async def test_sighup_reloads_the_flows_and_keeps_the_last_good_version_of_a_broken_one(flows, client):
    for name in ("good", "broken"):
        flows.write(name, "steps: [{set: 1}]")
    worker = flows.worker(CATCHFLOW_STATUS_PORT="0")
    status = await status_of(worker)
    flows.write("good", "steps: [{set: 2}]")
    flows.write("broken", "steps: [{sett: 2}]")
    worker.send_signal(signal.SIGHUP)
    await said(worker, "Keeping the last good version of broken.")
    assert [(await client.wait(await flows.start(name)))["output"] for name in ("good", "broken")] == [2, 1]
    assert (await status.metrics())("project_mistakes") >= 1


async def test_with_reload_a_save_is_enough(flows, client):
    flows.write("main", "steps: [{set: 1}]")
    worker = flows.spawn("worker", "--reload")
    await said(worker, " on task queue ")

    async def is_reloaded():
        flows.write("main", "steps: [{set: 2}]")
        return (await client.wait(await flows.start()))["output"] == 2

    await until(is_reloaded)
