"""The workers' search for runs that Temporal cut off."""

from datetime import timedelta

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleIntervalSpec, ScheduleSpec
from temporalio.service import RPCError

from catchflow.activities.watching import watcher
from catchflow.temporal.histories import find
from tests.support.waiting import until


@pytest.fixture
def sweeps(monkeypatch):
    """What each sweep found. They follow each other closely."""
    found, sweep = [], watcher.sweep

    async def noted(*arguments):
        found.append(await sweep(*arguments))
        return found[-1]

    monkeypatch.setattr(watcher, "ROUND_SECONDS", 1)
    monkeypatch.setattr(watcher, "sweep", noted)
    return found


async def test_an_idle_project_starts_no_workflow(flows, sweeps):
    flows.write("main", "steps: [{set: 1}]")
    temporal = flows.client.cluster.temporal
    async with flows.served():
        await until(lambda: len(sweeps) > 2)
    assert not (await temporal.count_workflows(f"TaskQueue STARTS_WITH '{flows.task_queue}'")).count
    assert not [s async for s in await temporal.list_schedules() if flows.task_queue in s.id]


async def test_a_run_terminated_with_no_worker_alerts_once_however_many_start(flows, sweeps):
    flows.alert_to_service()
    flows.write("main", "steps: [{wait: 1h}]")
    run = await flows.start()
    await flows.client.cluster.temporal.get_workflow_handle(run).terminate()
    for _ in range(2):
        sweeps.clear()
        async with flows.served():
            await until(lambda: flows.alerts and sum(map(len, sweeps)) > 1)
            await flows.client.wait(run)
    assert [alert["flow_run"]["id"] for alert in flows.alerts] == [run]


async def test_a_worker_removes_the_schedule_of_0_3_0_and_its_open_sweep(flows):
    flows.write("main", "steps: [{set: 1}]")
    temporal, name = flows.client.cluster.temporal, f"catchflow:watcher:{flows.task_queue}"
    action = ScheduleActionStartWorkflow("catchflow:watcher", id=name, task_queue=flows.task_queue)
    spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(every=timedelta(days=1000))])
    schedule = await temporal.create_schedule(name, Schedule(action, spec), trigger_immediately=True)

    async def started():
        return (await schedule.describe()).info.recent_actions

    (left_open,) = await until(started)
    async with flows.served():
        assert (await find(temporal, left_open.action.workflow_id)).status.name == "TERMINATED"
        with pytest.raises(RPCError):
            await schedule.describe()


@pytest.mark.parametrize("count", [1, 2, 3, 5, 40, 101])
def test_however_many_workers_there_are_two_or_three_sweep_in_a_round(count):
    workers = {f"worker {number}" for number in range(count)}
    for round in range(count):
        assert min(2, count) <= sum(watcher.has_turn(worker, workers, round) for worker in workers) <= 3
