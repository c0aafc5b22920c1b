"""State that is shared is tested with two worker processes."""

import asyncio
import threading

import pytest

from catchflow.client.operations import guardrails, pauses
from tests.support.flows import ended
from tests.support.service import Reply
from tests.support.waiting import until


async def two_workers(flows):
    workers = [flows.worker(), flows.worker()]
    await until(lambda: all("Serving" in worker.log.read_text() for worker in workers))
    return workers


async def test_a_circuit_opens_for_all_runs_and_one_trial_closes_or_reopens_it(flows, service):
    flows.write("catchflow", "connections: {shop: {url: $URL, circuit: {failures: 3, reset_after: 1h}}}")
    flows.write("main", "steps: [{http: {connection: shop, url: x}, retry: none}]")
    flows.write(
        "quick",
        "steps: [{http: {url: $URL/y}, retry: none, timeout: 1m, circuit: {name: y, failures: 1, reset_after: 1s}}]",
    )
    service.on("/x", 503, 503, 404, 503)
    first, second = await two_workers(flows)
    codes = [(await ended(flows))["error"]["code"] for _ in range(7)]
    assert codes == ["server_error"] * 2 + ["not_found"] + ["server_error"] * 3 + ["circuit_open"]
    first.terminate()
    first.wait()
    assert (await ended(flows))["error"]["code"] == "circuit_open" and len(service.requests) == 6
    await until(
        lambda: (
            [(c["name"], c["state"]) for c in flows.command("circuits", "--json").json] == [("shop", "open")]
        )
    )
    service.on("/x", 200)
    assert flows.command("circuits", "--reset", "shop").returncode == 0
    assert (await ended(flows))["status"] == "completed"

    async def is_half_open():
        return any(
            (c["name"], c["state"]) == ("y", "half_open")
            for c in await guardrails.circuits(flows.client.cluster, flows.task_queue)
        )

    gate = threading.Event()
    service.on("/y", 503, 503, Reply(gate=gate))
    for _ in range(2):
        assert (await ended(flows, "quick"))["error"]["status"] == 503
        await until(is_half_open)
    trial = await flows.start("quick")
    await until(lambda: len(service.calls("/y")) == 3)
    assert (await ended(flows, "quick"))["error"]["code"] == "circuit_open"
    gate.set()
    assert [(await flows.client.wait(trial))["status"], (await ended(flows, "quick"))["status"]] == [
        "completed"
    ] * 2
    assert second.poll() is None


async def test_a_rate_limit_holds_across_runs_loops_and_workers(flows, service):
    flows.write("catchflow", "connections: {shop: {url: $URL, rate_limit: 5/s}}")
    flows.write("main", "steps: [{http: {connection: shop, method: POST}, timeout: 5s}]")
    flows.write(
        "many", "steps: [{for_each: '{{ range(20) }}', concurrency: 20, steps: [{http: {connection: shop}}]}]"
    )
    await two_workers(flows)
    began = asyncio.get_running_loop().time()
    records = await asyncio.gather(ended(flows, "many"), *(ended(flows) for _ in range(16)))
    assert {record["status"] for record in records} == {"completed"} and len(service.requests) == 36
    assert asyncio.get_running_loop().time() - began > 35 / 5 - 0.5
    assert all(record["steps"][0]["attempts"] == 1 for record in records)


async def test_concurrency_queues_by_key_or_fails_and_a_terminated_run_gives_its_slot_back(flows, service):
    gate = threading.Event()
    service.on("/*", Reply(gate=gate))
    step = "steps: [{http: {url: '$URL/{{ input.key }}/{{ input.n }}'}, timeout: 2m}]"
    flows.write("main", "concurrency: {limit: 1, key: '{{ input.key }}'}\n" + step)
    flows.write("strict", "concurrency: {limit: 1, on_limit: fail}\n" + step)
    await two_workers(flows)

    async def started(name, key, n, queued=False):
        async def has_settled():
            return (await flows.client.record(run))["log"] if queued else service.calls(f"/{key}/{n}")

        run = await flows.start(name, {"key": key, "n": n})
        await until(has_settled)
        return run

    holder, other = await started("main", "a", 1), await started("main", "b", 1)
    cancelled, second, third = [await started("main", "a", n, queued=True) for n in (0, 2, 3)]
    await started("strict", "s", 1)
    assert (await ended(flows, "strict", {"key": "s", "n": 2}))["error"]["code"] == "concurrency_limit"
    await flows.client.cancel(cancelled)
    await flows.client.wait(cancelled)
    await flows.client.cluster.temporal.get_workflow_handle(holder).terminate()
    await until(lambda: service.calls("/a/2"), timeout=120)
    assert not service.calls("/a/3")
    gate.set()
    assert [(await flows.client.wait(run))["status"] for run in (other, second, third)] == ["completed"] * 3
    assert [request.path for request in service.calls("/a/*")] == ["/a/1", "/a/2", "/a/3"]


async def test_credits_run_out_across_workers_and_the_run_resumes_after_a_top_up(flows, service):
    flows.write("catchflow", "credits: {per_run: 4, limit: 10, period: ever}")
    flows.write(
        "paid",
        "steps: [{http: {method: POST, url: $URL/x}, cost: 2, on_error: continue, retry: {delays: 1ms}}]",
    )
    flows.write(
        "main",
        "steps: [{for_each: '{{ range(input.n) }}', on_item_error: continue, steps: [{flow: paid, on_error: continue}]}]",
    )
    service.on("/x", 503, 200)
    await two_workers(flows)
    greedy = await ended(flows, input={"n": 3})
    assert (greedy["error"]["code"], len(service.requests)) == ("out_of_credits", 3) and "this run" in greedy[
        "error"
    ]["message"]
    records = await asyncio.gather(*(ended(flows, input={"n": 1}) for _ in range(4)))
    (short,) = [record for record in records if record["status"] == "failed"]
    assert flows.command("credits", "--json").json["left"] == 0
    assert flows.command("credits", "--top-up", "5", "--json").json["left"] == 5
    assert flows.command("resume", short["id"]).returncode == 0
    assert "Left: 3" in flows.command("credits").stdout and len(service.requests) == 7


async def test_the_last_good_output_is_served_only_for_the_same_request_and_credentials(
    flows, service, monkeypatch
):
    service.on("/rates", {"eur": 1}, 503)
    flow = """
        steps:
          - http: {url: "$URL/rates?of={{ input.of }}", headers: {X-Key: "{{ secrets.KEY }}"}}
            retry: none
            on_error: [{when: {type: partner}, cached: %s}, {fallback: {body: nothing}}]
        """

    async def body(of="usd", key="one", age="1h"):
        monkeypatch.setenv("CATCHFLOW_SECRET_KEY", f"key-of-{key}")
        record = await flows.run(flow % age, {"of": of})
        return record["output"]["body"], record["status"]

    assert await body() == ({"eur": 1}, "completed")
    assert await body() == ({"eur": 1}, "completed_with_errors")
    assert [(await body(**other))[0] for other in ({"of": "gbp"}, {"key": "two"})] == ["nothing"] * 2
    service.on("/rates", {"eur": 2}, 503)
    assert [(await body(age="1ms"))[0] for _ in range(2)] == [{"eur": 2}, "nothing"]


@pytest.mark.parametrize(
    ("policy", "step", "reached"),
    [
        ("deny_hosts: 127.0.0.0/8", "http: {url: 'http://localhost:$PORT/x'}", []),
        ("allow_hosts: 127.0.0.1, deny_hosts: localhost", "http: {url: $URL/away}", ["/away"]),
        ("deny_hosts: 127.0.0.1", "amqp: {url: 'amqp://localhost:$PORT/', routing_key: k}", []),
        ("deny_steps: http", "http: {url: $URL/x}", []),
        ("deny_connections: shop", "http: {connection: shop}", []),
    ],
)
async def test_a_policy_block_stops_the_run_through_any_continue(flows, service, policy, step, reached):
    service.on("/away", Reply(302, headers={"Location": f"http://localhost:{service.port}/x"}))
    flows.write("catchflow", f"policy: {{{policy}}}\nconnections: {{shop: $URL}}")
    flows.write("inner", f"steps: [{{{step.replace('$PORT', str(service.port))}, on_error: continue}}]")
    record = await flows.run(
        "steps: [{for_each: [1], on_item_error: continue, steps: [{flow: inner, on_error: continue}]}]"
    )
    assert (record["status"], record["error"]["code"]) == ("failed", "blocked")
    assert [request.path for request in service.requests] == reached


async def test_timeouts_add_points_and_pause_the_flow_until_it_is_unpaused(flows, service):
    service.on("/slow", Reply(delay=30))
    flows.alert_to_service()
    flows.write(
        "main",
        "pause_after: 3\ntriggers: [{every: 1000d}]\nsteps: [{http: {url: $URL/slow}, timeout: 50ms, retry: {delays: 1ms}, on_error: continue}]",
    )
    await two_workers(flows)
    cluster = flows.client.cluster

    async def schedule_is_paused():
        found = [
            s
            for s in [s async for s in await cluster.temporal.list_schedules()]
            if f"{flows.task_queue}:main:" in s.id
        ]
        return [
            (await cluster.temporal.get_schedule_handle(s.id).describe()).schedule.state.paused for s in found
        ]

    assert await until(schedule_is_paused) == [False]
    first = await ended(flows)
    assert await pauses.penalty(cluster, flows.task_queue, "main") == {
        "flow": "main",
        "task_queue": flows.task_queue,
        "points": 2,
        "paused": False,
    }
    assert "2 penalty points" in flows.command("show", first["id"]).stdout
    await ended(flows), await ended(flows)
    (alert,) = flows.alerts
    assert alert["event"] == "paused" and "catchflow unpause main" in alert["note"]
    assert await schedule_is_paused() == [True]
    assert "again" in flows.command("unpause", "main").stdout
    assert await schedule_is_paused() == [False] and not await pauses.is_paused(
        cluster, flows.task_queue, "main"
    )
