from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

import catchflow
from catchflow import CatchflowError, Project
from catchflow.hosting.cluster import Cluster
from tests.support.flows import unique
from tests.support.waiting import until

FLOW = """
name: {name}
steps:
  - if: "{{{{ input.how == 'fail' }}}}"
    then: [{{id: broken, fail: {{code: boom, message: Boom}}}}]
  - if: "{{{{ input.how == 'limp' }}}}"
    then: [{{id: limping, fail: {{code: ouch, message: Ouch}}, on_error: continue}}]
  - if: "{{{{ input.how == 'sleep' }}}}"
    then: [{{wait: 1h}}]
"""
AWKWARD = ["it's", 'say "hi"', "back\\slash\\", "x' OR WorkflowType != 'y", "100%_", "naïve 日本", "a\nb"]


@pytest.fixture
def name(flows):
    name = unique()
    flows.write(name, FLOW.format(name=name))
    return name


async def lists(client, expected, **wanted):
    async def is_listed():
        return {run["id"] for run in (await client.runs(**wanted))["runs"]} == set(expected)

    await until(is_listed)


async def test_runs_are_filtered_by_status_code_step_and_time(flows, client, name):
    async with flows.served():
        ids = {how: await flows.start(name, {"how": how}) for how in ("ok", "fail", "limp", "sleep")}
        cut = await flows.start(name, {"how": "sleep"})
        await client.cluster.temporal.get_workflow_handle(cut).terminate()
        await lists(client, [ids["ok"]], flow=name, status="completed")
        await lists(client, [ids["limp"]], flow=name, status="completed_with_errors")
        await lists(client, [ids["fail"], cut], flow=name, status="failed")
        await lists(client, [ids["sleep"]], flow=name, status="running")
        await lists(client, [ids["limp"]], flow=name, code="ouch")
        await lists(client, [cut], flow=name, code="terminated")
        await lists(client, [ids["fail"]], flow=name, step="broken")
        await client.cancel(ids["sleep"])
        await lists(client, [ids["sleep"]], flow=name, status="cancelled")
    await lists(client, [*ids.values(), cut], flow=name, since=timedelta(hours=1), until=datetime.now(UTC))
    await lists(client, [], flow=name, until=timedelta(hours=1))
    (failed,) = (await client.runs(flow=name, code="boom"))["runs"]
    assert (failed["flow"], failed["status"], failed["step"]) == (name, "failed", "broken")


@pytest.fixture
async def own_namespace(client, name, monkeypatch):
    """Has `catchflow.connect` use a new namespace, without the search attributes."""
    request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=timedelta(days=1))
    await client.cluster.temporal.workflow_service.register_namespace(request)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", name)
    monkeypatch.setattr(Cluster, "_register_search_attributes", Cluster._has_search_attributes)


async def test_runs_whose_commands_queue_names_no_project_are_listed_with_none(flows, name, own_namespace):
    """As 0.1.0 stored those of `catchflow run`. In the shared namespace, it would be in other tests' lists."""
    async with catchflow.connect() as client:
        stored = await client.start(name, task_queue="catchflow-own-3f9a1c27be04")
        elsewhere = await client.start(name, task_queue=f"{flows.task_queue}-other")
        await lists(client, [stored, elsewhere], flow=name)
        await lists(client, [], flow=name, task_queue=flows.task_queue)


async def test_values_stay_text_in_the_query_and_pages_join_up(flows, client, name):
    async with flows.served():
        ids = [await flows.start(name, {"how": "ok"}, submission={"id": value}) for value in AWKWARD]
        await lists(client, ids, flow=name, status="completed")
    for run_id, value in zip(ids, AWKWARD, strict=True):
        await lists(client, [run_id], flow=name, submission=value)
        await lists(client, [], flow=f"{name}\0{value}")
    await lists(client, [], flow="\0", submission=AWKWARD[0])
    seen, token = [], None
    for size in (3, 3, 1):
        page = await client.runs(flow=name, limit=3, page_token=token)
        assert len(page["runs"]) == size
        seen, token = seen + [run["id"] for run in page["runs"]], page["next_page_token"]
    assert (sorted(seen), token) == (sorted(ids), None)


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"status": "faild"}, "did you mean 'failed'"),
        ({"limit": 0}, "1 to 1,000"),
        ({"task_queue": "a\0"}, "control characters"),
        ({"page_token": "x"}, "page token"),
        ({"page_token": "anVuaw=="}, "page token"),
    ],
)
async def test_a_bad_filter_is_named(client, wanted, message):
    with pytest.raises(CatchflowError, match=message):
        await client.runs(**wanted)


async def test_filters_work_where_the_search_attributes_cannot_be_registered(flows, name, own_namespace):
    async with catchflow.connect() as bare:
        project, ids = Project.load(flows.folder), {}
        for how in ("ok", "fail", "limp"):
            ids[how] = (await bare.run(project, name, {"how": how}, submission={"id": how}))["id"]
        await lists(bare, [ids["limp"]], status="completed_with_errors")
        await lists(bare, [ids["fail"]], code="boom", step="broken")
        await lists(bare, [ids["ok"]], submission="ok")
        assert (await bare.submission("fail"))["state"] == "halted"
