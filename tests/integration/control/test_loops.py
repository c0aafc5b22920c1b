import threading
from collections import Counter

import pytest

from catchflow.workflows.dispatch import needs
from tests.support.flows import steps_of
from tests.support.service import Reply
from tests.support.waiting import until

# The results of few items are reported at once, and those of many in several reports.
SIZES = [8, 60, 4100]


def number(request):
    return int(request.path.rsplit("/", 1)[1])


async def test_concurrent_items_are_reported_in_input_order(flows, service):
    service.on("/*", lambda r: Reply(404 if number(r) in (1, 3) else 200, number(r), delay=1 - number(r) / 5))
    record = await flows.run(
        """
        steps:
          - id: all
            for_each: [0, 1, 2, 3, 4]
            concurrency: 5
            on_item_error: continue
            steps: [{id: page, http: {url: "$URL/{{ item }}"}}]
            output: "{{ page.body + index }}"
        output: {loop: "{{ all }}", error: "{{ all_error }}"}
        """
    )
    loop, error = record["output"].values()
    assert [(f["index"], f["item"], f["error"]["path"]) for f in loop.pop("failures")] == [
        (1, 1, "all[1]/page"),
        (3, 3, "all[3]/page"),
    ]
    counts = {"total": 5, "successful": 3, "failed": 2, "errors": {"not_found": 2}, "error_rate": 0.4}
    assert loop == {"results": [0, None, 4, None, 8], **counts}
    assert (record["status"], error["category"]) == ("completed_with_errors", "partial")


async def test_a_loop_over_nothing_completes(flows):
    record = await flows.run("steps: [{for_each: [], steps: [{fail: x}]}]")
    empty = {
        "results": [],
        "failures": [],
        "total": 0,
        "successful": 0,
        "failed": 0,
        "errors": {},
        "error_rate": 0,
    }
    assert (record["status"], record["output"]) == ("completed", empty)


@pytest.mark.parametrize("count", SIZES)
async def test_retries_rules_and_keys_work_alike_at_every_size(flows, service, count):
    tries = Counter()

    def write(request):
        tries[number(request)] += 1
        # In a batch, the first is retried in its lane and the second is handed back.
        busy = {2: Reply(503), 7: Reply(503, headers={"Retry-After": "1"})}
        return (tries[number(request)] == 1 and busy.get(number(request))) or Reply(
            json=request.json, delay=0.002
        )

    service.on("/read/3", 404)
    service.on("/write/*", write)
    record = await flows.run(
        """
        steps:
          - id: all
            for_each: "{{ range(input.count) }}"
            concurrency: 6
            steps:
              - {id: read, http: {url: "$URL/read/{{ item }}"}, on_error: {fallback: {status: 0}}}
              - id: write
                http: {method: POST, url: "$URL/write/{{ item }}", json: ["{{ item }}", "{{ read.status }}"]}
                retry: {delays: 50ms}
            output: "{{ write.body }}"
        output: "{{ all.results }}"
        """,
        {"count": count},
    )
    assert record["output"] == [[n, 0 if n == 3 else 200] for n in range(count)]
    assert (record["status"], record["counts"]["recovered"]) == ("completed_with_errors", 2)
    assert len(service.requests) == 2 * count + 2 and service.most_in_flight <= 6
    assert len({request.key for request in service.calls("/write/*")}) == count


@pytest.mark.parametrize("count", SIZES)
async def test_one_lane_keeps_strict_order_and_stops_at_the_first_failure(flows, service, count):
    service.on("/1", 503, 200)
    service.on("/5", 400)
    record = await flows.run(
        """
        steps:
          - for_each: "{{ range(input.count) }}"
            steps: [{http: {method: POST, url: "$URL/{{ item }}"}, retry: {delays: 200ms}}]
        """,
        {"count": count},
    )
    assert [number(request) for request in service.requests] == [0, 1, 1, 2, 3, 4, 5]
    assert record["error"]["status"] == 400


@pytest.mark.parametrize("count", SIZES)
async def test_a_slow_item_and_a_backing_off_item_hold_up_no_other(flows, service, count):
    gate = threading.Event()
    service.on("/0", Reply(gate=gate))
    service.on("/1", lambda _: 200 if gate.is_set() else 503)
    flows.write(
        "main",
        """
        steps:
          - id: all
            for_each: "{{ range(input.count) }}"
            concurrency: 6
            steps:
              - {http: {url: "$URL/{{ item }}"}, timeout: 5m, retry: {max_attempts: 500, delays: 1s}}
        """,
    )

    async def shows_progress():
        return (await flows.client.record(run))["steps"][0]["progress"]["done"] == count - 2

    async with flows.served():
        run = await flows.start(input={"count": count})
        await until(lambda: len({request.path for request in list(service.requests)}) == count, timeout=120)
        await until(shows_progress)
        gate.set()
        record = await flows.client.wait(run)
    assert record["output"]["successful"] == count and len(service.calls("/0")) == 1


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("where", ["loop", "flow"])
async def test_a_budget_stops_the_loop_as_soon_as_it_cannot_be_met(flows, service, count, where):
    service.on("/*", 404)
    budget = f"error_budget: {{max_rate: {2.5 / count}}}" if where == "loop" else "name: All"
    record = await flows.run(
        f"""
        {"error_budget: {max_errors: 2}" if where == "flow" else ""}
        steps:
          - for_each: "{{{{ range({count}) }}}}"
            on_item_error: continue
            {budget}
            steps: [{{http: {{url: "$URL/{{{{ item }}}}"}}}}]
        """
    )
    assert (record["error"]["code"], len(service.requests)) == ("error_budget", 3)


async def test_loops_nest_with_subflows_waits_and_branches_inside(flows):
    flows.write("times", "steps: [{set: '{{ input.a * input.b }}'}]")
    record = await flows.run(
        """
        steps:
          - id: rows
            for_each: [1, 2, 3]
            as: row
            concurrency: 3
            steps:
              - wait: 10ms
              - id: cells
                for_each: [10, 20]
                steps:
                  - parallel:
                      product: [{flow: {name: times, input: {a: "{{ row }}", b: "{{ item }}"}}}]
                      place: [{set: "{{ index }}"}]
            output: "{{ cells.results }}"
        output: "{{ rows.results }}"
        """
    )
    assert record["output"] == [
        [{"product": r * 10, "place": 0}, {"product": r * 20, "place": 1}] for r in (1, 2, 3)
    ]


async def test_a_loop_that_outgrows_its_history_goes_on_in_a_new_one(flows, service, monkeypatch):
    monkeypatch.setattr(needs, "HISTORY_EVENTS", 200)
    steps = "[{http: {method: POST, url: '$URL/{{ item }}'}}, {set: '{{ item }}'}]"
    record = await flows.run(
        f"activities: per_step\nsteps: [{{for_each: '{{{{ range(150) }}}}', concurrency: 10, steps: {steps}}}]"
    )
    events = (await flows.history(record["id"])).events
    assert record["output"]["results"] == sorted(map(number, service.requests)) == list(range(150))
    assert (
        len(events) < 400 and events[0].workflow_execution_started_event_attributes.continued_execution_run_id
    )


async def test_the_short_waits_of_items_add_next_to_nothing_to_the_history(flows):
    steps = ", ".join(["{wait: 1ms}"] * 12)
    record = await flows.run(
        f"steps: [{{for_each: '{{{{ range(1500) }}}}', concurrency: 300, steps: [{steps}, {{set: '{{{{ item }}}}'}}]}}]"
    )
    assert record["output"]["results"] == list(range(1500))
    assert len((await flows.history(record["id"])).events) < 1000


async def test_a_failing_branch_stops_its_siblings_but_their_writes_are_recorded(flows, service):
    gate = threading.Event()
    service.on("/slow", Reply(json={"id": 1}, gate=gate))
    service.on("/bad", lambda _: 400 if service.calls("/slow") else 503)
    flows.write(
        "main",
        """
        steps:
          - parallel:
              a: [{id: slow, http: {method: POST, url: $URL/slow}, timeout: 60s}, {http: {url: $URL/never}}]
              b: [{id: bad, http: {url: $URL/bad}, retry: {max_attempts: 99, delays: 100ms}}]
              c: [{id: nap, wait: 1h}]
        """,
    )

    async def has_failed():
        return steps_of(await flows.client.record(run)).get("bad", {}).get("status") == "failed"

    async with flows.served():
        run = await flows.start()
        await until(has_failed)
        gate.set()
        record = await flows.client.wait(run)
    statuses = [steps_of(record)[name]["status"] for name in ("slow", "bad", "nap")]
    assert (statuses, record["error"]["step"], service.calls("/never")) == (
        ["completed", "failed", "cancelled"],
        "bad",
        [],
    )


async def test_a_loop_that_is_given_a_number_fails_at_once_and_alerts_once(flows):
    flows.alert_to_service()
    record = await flows.run("steps: [{for_each: '{{ input.n }}', steps: [{set: 1}]}]", {"n": 5})
    assert record["error"]["code"] == "expression_error" and "input.n" in record["error"]["message"]
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [record["id"]]
