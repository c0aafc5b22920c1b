"""The known faults in docs/proof.md that no feature's own tests cover, and that the page names real tests."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


async def test_a_loop_that_is_given_a_number_fails_at_once_and_alerts_once(flows):
    flows.alert_to_service()
    record = await flows.run("steps: [{for_each: '{{ input.n }}', steps: [{set: 1}]}]", {"n": 5})
    assert record["error"]["code"] == "expression_error" and "input.n" in record["error"]["message"]
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [record["id"]]


async def test_a_cancel_while_a_subflow_starts_runs_no_later_step(flows, service):
    flows.alert_to_service()
    flows.write("child", "steps: [{wait: 1h}, {http: {url: $URL/never}}]")
    flows.write("main", "steps: [{flow: child, on_error: continue}, {http: {url: $URL/never}}]")
    async with flows.served():
        # The start takes milliseconds, so it is aimed at several times.
        for _ in range(5):
            handle = flows.client.cluster.temporal.get_workflow_handle(await flows.start())
            async for event in handle.fetch_history_events(wait_new_event=True):
                if event.HasField("start_child_workflow_execution_initiated_event_attributes"):
                    await handle.cancel()
                    break
            record = await flows.client.wait(handle.id)
            child = await flows.client.wait(record["steps"][0]["child"])
            assert (record["status"], child["status"]) == ("cancelled", "cancelled")
    assert service.requests == []


def test_every_test_that_the_docs_name_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs" / "proof.md").read_text())
    missing = [test for file, test in named if f"def {test}(" not in (ROOT / "tests" / file).read_text()]
    assert named and not missing
