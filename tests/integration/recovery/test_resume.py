import asyncio
import threading

import pytest
from temporalio.api.workflowservice.v1 import PauseWorkflowExecutionRequest, UnpauseWorkflowExecutionRequest

from catchflow import ResumeError
from catchflow.client.recovery import resuming
from catchflow.client.recovery.targets import targets
from tests.support.flows import ended, steps_of, unique
from tests.support.service import Reply, paths
from tests.support.waiting import until

INVOICE = """
steps:
  - {id: invoice, http: {method: POST, url: $URL/invoices}}
  - {id: mail, http: {method: POST, url: $URL/%s, json: "{{ invoice.body.id }}"}}
"""


async def effects(flows, record, step=None):
    async with targets(flows.client.cluster) as found:
        return (await resuming.prepare(found, record["id"], step)).effects


async def test_a_fixed_flow_goes_on_from_the_failed_step_as_often_as_needed(flows, service):
    service.on("/invoices", {"id": 9})
    service.on("/wrong", 404)
    flows.alert_to_service()
    first = await flows.run(INVOICE % "wrong", submission={"id": "s"})
    second = await flows.resume(first)
    third = await flows.resume(second, INVOICE.replace("steps:", "steps:\n  - {id: new, set: 1}") % "right")
    assert paths(service) == ["/invoices", "/wrong", "/wrong", "/right"]
    assert (third["status"], service.requests[-1].json, steps_of(third)["invoice"]["reused"]) == (
        "completed",
        9,
        True,
    )
    assert [(alert["flow_run"]["id"], alert["submission"]["id"]) for alert in flows.alerts] == [
        (first["id"], "s"),
        (second["id"], "s"),
    ]
    one, two = (request.key for request in service.calls("/wrong"))
    assert len({one, two, service.requests[-1].key}) == 3
    assert ((await flows.client.record(first["id"]))["resumed_by"], second["resumed_from"]) == (
        second["id"],
        first["id"],
    )
    with pytest.raises(ResumeError, match=f"resumed already, as {third['id']}"):
        await flows.resume(first)
    with pytest.raises(ResumeError, match="nothing to resume"):
        await flows.resume(third)


async def test_of_two_resumes_at_once_one_starts(flows, service):
    service.on("/invoices", {"id": 9})
    service.on("/mail", 400, 200)
    record = await flows.run(INVOICE % "mail")
    outcomes = await asyncio.gather(flows.resume(record), flows.resume(record), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["AlreadyResumedError", "dict"], outcomes
    assert paths(service) == ["/invoices", "/mail", "/mail"]


@pytest.mark.parametrize(
    ("edited", "reason"),
    [
        ("{id: bill, http: {method: POST, url: $URL/invoices}}", "sent twice"),
        ("{id: invoice, set: 1}", "can't be reused"),
        (
            "{for_each: [1], steps: [{id: invoice, http: {method: POST, url: $URL/invoices}}]}",
            "into or out of a loop",
        ),
    ],
)
async def test_an_edit_that_makes_reuse_unsafe_is_refused(flows, service, edited, reason):
    record = await flows.run("steps: [{id: invoice, http: {method: POST, url: $URL/invoices}}, {fail: x}]")
    with pytest.raises(ResumeError, match=reason):
        await flows.resume(record, f"steps: [{edited}]")
    assert paths(service) == ["/invoices"]


async def test_steps_without_ids_may_move(flows, service):
    a, b, c = (f"{{http: {{method: POST, url: $URL/{name}}}}}" for name in "abc")
    record = await flows.run(f"steps: [{a}, {b}, {{fail: x}}]")
    await flows.resume(record, f"steps: [{c}, {b}, {a}]")
    assert paths(service) == ["/a", "/b", "/c"]


@pytest.mark.parametrize("count", [4, 60, 600])
async def test_only_unfinished_items_and_steps_run_again(flows, service, count):
    service.on(f"/second/{count - 2}", 400, 200)
    record = await flows.run(
        f"""
        steps:
          - id: all
            for_each: "{{{{ range({count}) }}}}"
            concurrency: {1 if count == 4 else 10}
            steps:
              - http: {{method: POST, url: "$URL/first/{{{{ item }}}}"}}
              - http: {{method: POST, url: "$URL/second/{{{{ item }}}}"}}
            output: "{{{{ item }}}}"
        """
    )
    assert record["status"] == "failed"
    assert (await flows.resume(record))["output"]["results"] == list(range(count))
    assert len(set(paths(service))) == 2 * count == len(service.requests) - 1


async def test_progress_inside_subflows_and_branches_is_reused(flows, service):
    service.on("/flaky", 400, 400, 200)
    flows.write(
        "inner", "steps: [{http: {method: POST, url: $URL/inner}}, {http: {method: POST, url: $URL/flaky}}]"
    )
    flows.write("middle", "steps: [{http: {method: POST, url: $URL/middle}}, {flow: inner}]")
    record = await flows.run(
        "steps: [{parallel: {a: [{http: {method: POST, url: $URL/a}}], b: [{flow: middle}]}}]"
    )
    record = await flows.resume(await flows.resume(record))
    assert record["status"] == "completed"
    assert sorted(paths(service)) == ["/a", "/flaky", "/flaky", "/flaky", "/inner", "/middle"]
    assert len({request.key for request in service.calls("/flaky")}) == 3


async def test_a_step_that_was_continued_past_is_resent_only_when_named(flows, service):
    service.on("/optional", 404, 200)
    service.on("/last", 400, 200)
    record = await flows.run(
        """
        steps:
          - {id: before, http: {method: POST, url: $URL/before}}
          - {id: optional, http: {url: $URL/optional}, on_error: continue}
          - {id: after, http: {method: POST, url: $URL/after, json: "{{ optional_error.code }}"}}
          - {id: last, http: {method: POST, url: $URL/last}}
        """
    )
    record = await flows.resume(record)
    assert (record["status"], len(service.calls("/optional"))) == ("completed_with_errors", 1)
    with pytest.raises(ResumeError, match="--step optional"):
        await flows.resume(record)
    assert (await effects(flows, record, "optional")).repeated == ["after", "last"]
    service.requests.clear()
    assert (await flows.resume(record, step="optional", repeat_writes=True))["status"] == "completed"
    assert (paths(service), service.calls("/after")[0].json) == (["/optional", "/after", "/last"], "")


@pytest.mark.parametrize(("rule", "step"), [("stop", "all"), ("continue", "send"), ("stop", "send")])
async def test_a_loops_failed_items_are_resent_when_it_or_their_step_is_named(flows, service, rule, step):
    service.on("/7", 400, 200)
    record = await flows.run(
        f"""
        steps:
          - id: all
            for_each: "{{{{ range(20) }}}}"
            on_item_error: continue
            steps: [{{id: send, http: {{method: POST, url: "$URL/{{{{ item }}}}"}}, on_error: {rule}}}]
        """
    )
    service.requests.clear()
    record = await flows.resume(record, step=step)
    assert (record["status"], record["output"]["successful"], paths(service)) == ("completed", 20, ["/7"])


async def test_a_write_in_doubt_is_named_and_keeps_its_key(flows, service):
    service.on("/pay", Reply(drop=True), 200)
    record = await flows.run("steps: [{id: pay, http: {method: POST, url: $URL/pay, json: '{{ run.id }}'}}]")
    assert (await effects(flows, record)).in_doubt == ["pay"]
    await flows.resume(record, repeat_writes=True)
    assert service.requests[0].key == service.requests[1].key


@pytest.mark.parametrize("count", [3, 60, 600])
async def test_a_terminated_run_is_shown_and_resumed_from_its_history(flows, service, count):
    gate, stuck = threading.Event(), count // 2
    service.on(f"/item/{stuck}", Reply(gate=gate), 200)
    flows.write(
        "main",
        f"""
        steps:
          - {{id: first, http: {{method: POST, url: $URL/first}}}}
          - id: all
            for_each: "{{{{ range({count}) }}}}"
            steps: [{{id: send, http: {{method: POST, url: "$URL/item/{{{{ item }}}}"}}, timeout: 60s}}]
            output: "{{{{ item }}}}"
        """,
    )

    async def can_resume():
        try:
            return await effects(flows, record)
        except ResumeError:
            return None

    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls(f"/item/{stuck}"))
        await flows.client.cluster.temporal.get_workflow_handle(run).terminate()
        record = await flows.client.record(run)
        assert (record["status"], record["error"]["code"], record["error"]["step"]) == (
            "failed",
            "terminated",
            "all",
        )
        assert (await until(can_resume)).in_doubt == [f"all[{stuck}]/send"]
        assert (await flows.resume(record, repeat_writes=True))["output"]["results"] == list(range(count))
        gate.set()
    assert len(service.requests) == count + 2


async def test_a_finished_loops_failed_items_stay_failed_through_a_resume_that_ends_before_it(flows, service):
    service.on("/item", Reply(drop=True))
    service.on("/first", 200, 400, 200)
    service.on("/last", 400, 200)
    record = await flows.run(
        """
        steps:
          - {http: {method: POST, url: $URL/first}, compensate: [{log: undone}]}
          - {for_each: [1], on_item_error: continue, steps: [{http: {method: POST, url: $URL/item}}]}
          - http: {method: POST, url: $URL/last}
        """
    )
    assert (await flows.resume(await flows.resume(record)))["status"] == "completed_with_errors"
    sent = [request.path for request in service.requests]
    assert sent == ["/first", "/item", "/last", "/first", "/first", "/last"]


async def test_a_run_that_is_paused_in_temporal_is_shown_as_paused_and_not_resumed(flows, service):
    service.on("/invoices", Reply(json={"id": 9}, gate=(gate := threading.Event())))
    flows.write(name := unique(), INVOICE % "mail")
    client, temporal = flows.client, flows.client.cluster.temporal

    async def listed(status):
        return [run["status"] for run in (await client.runs(flow=name, status=status))["runs"]]

    async with flows.served():
        run = await flows.start(name, submission={"id": name})
        await until(lambda: service.in_flight)
        which = {"namespace": temporal.namespace, "workflow_id": run, "identity": "test", "reason": "test"}
        await temporal.workflow_service.pause_workflow_execution(
            PauseWorkflowExecutionRequest(**which, request_id="pause")
        )
        assert await until(lambda: listed("paused")) == ["paused"]
        assert await listed("failed") == await listed("running") == []
        record = await client.record(run)
        assert (record["status"], record["ended_at"], record["steps"][0]["id"]) == ("paused", None, "invoice")
        assert (await client.submission(name))["state"] == "paused"
        with pytest.raises(ResumeError, match="paused in Temporal"):
            await client.resume(run, repeat_writes=True)
        await temporal.workflow_service.unpause_workflow_execution(
            UnpauseWorkflowExecutionRequest(**which, request_id="unpause")
        )
        gate.set()
        assert (await client.wait(run))["status"] == "completed"
    assert paths(service) == ["/invoices", "/mail"]


async def test_each_failed_run_of_an_id_that_was_used_again_is_resumed_once(flows, service):
    service.on("/send/*", 400, 400, 200)
    flows.write(name := unique(), "steps: [{http: {method: POST, url: '$URL/send/{{ input.n }}'}}]")
    flows.worker()
    await ended(flows, name, {"n": 1}, id=name)
    await flows.client.cluster.temporal.start_workflow(name, {"n": 2}, id=name, task_queue=flows.task_queue)
    await flows.client.wait(name)
    bulk = ("resume", "--flow-name", name, "--json")
    await until(lambda: len({run["id"] for run in flows.command(*bulk, "--dry-run").json}) == 2)
    resumed = flows.command(*bulk, "--yes").json
    assert [(await flows.client.record(run["resumed_from"]))["input"]["n"] for run in resumed] == [1, 2]
    assert sorted(paths(service)[2:]) == ["/send/1", "/send/2"]
    assert flows.command(*bulk, "--yes").json == []
