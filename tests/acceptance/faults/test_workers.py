import asyncio
import os
import re
import signal
import socket
import threading
from contextlib import suppress

import psutil

from tests.support.server import said
from tests.support.service import Reply
from tests.support.status import StatusPort, log_entries, status_of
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


async def test_a_worker_lets_go_of_the_values_of_ended_runs(flows, service, client):
    service.on("/large", {"text": "x" * 10**7})
    flows.write("main", "steps: [{http: {url: $URL/large}}]\noutput: null")
    worker, held = psutil.Process(flows.worker().pid), []
    for _ in range(50):
        await client.ended(await flows.start())
        held.append(worker.memory_info().rss)
    # Keeping each value would add 250 MB.
    assert min(held[30:]) - held[5] < 120 * 10**6


async def two_processes(flows, *args):
    worker = flows.spawn("worker", "--processes", 2, "--log-format", "json", *args)
    await said(worker, " on task queue ", times=2)
    pids = re.search(r"Started 2 processes: (\d+), (\d+)", worker.log.read_text()).groups()
    return worker, [psutil.Process(int(pid)) for pid in pids]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def two_free_ports():
    """Below those that the system hands out, so that nothing takes them meanwhile."""
    for port in range(20_000 + os.getpid() % 5000 * 2, 32_000, 2):
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port, port + 1
    raise AssertionError("no two ports in a row are free")


async def test_several_processes_have_ports_in_a_row_and_all_reload_and_drain(flows, service, client):
    gate, ports = threading.Event(), two_free_ports()
    service.on("/pay", Reply(json="paid", gate=gate))
    flows.write("main", "steps: [{set: old}]")
    worker, children = await two_processes(flows, "--status-port", ports[0], "--drain", "3m")
    for port in ports:
        await StatusPort(port).says("/readyz", "ok")
    flows.write("main", "steps: [{http: {method: POST, url: $URL/pay}, timeout: 3m}]")
    worker.send_signal(signal.SIGHUP)
    await said(worker, "Reloaded 1 flow.", times=2)

    run_id = await flows.start()
    await until(lambda: service.requests)
    worker.terminate()
    await said(worker, "Steps in flight get 3m", times=2)
    gate.set()
    assert await asyncio.to_thread(worker.wait) == 0 and all(map(has_ended, children))
    assert not [entry for entry in log_entries(worker) if entry["event"] == "process_lost"]
    async with flows.served():
        assert (await client.wait(run_id))["output"]["body"] == "paid" and len(service.requests) == 1


async def test_a_process_that_dies_ends_the_others_and_the_command(flows):
    flows.write("main", "steps: [{set: 1}]")
    worker, (first, second) = await two_processes(flows)
    first.kill()
    assert await asyncio.to_thread(worker.wait) == 1 and has_ended(second)
    (lost,) = (entry for entry in log_entries(worker) if entry["event"] == "process_lost")
    assert lost["message"] == f"Process {first.pid} was ended by signal 9. The others are stopping."


async def test_no_process_outlives_a_killed_command(flows):
    flows.write("main", "steps: [{set: 1}]")
    worker, children = await two_processes(flows)
    worker.kill()
    await until(lambda: all(map(has_ended, children)), 120)
    assert worker.log.read_text().count('"event":"draining"') == 2
