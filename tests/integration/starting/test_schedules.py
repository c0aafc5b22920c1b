import shutil
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest

import catchflow
from catchflow import Project
from catchflow.client.deployment import Deployment
from catchflow.client.operations import schedules
from catchflow.language.models.cron import firings
from catchflow.storage.encryption import KEYS, Keyring
from catchflow.temporal.schedule_ids import schedule_id
from catchflow.triggers.schedules import Schedules
from tests.support.waiting import until

NEXT_YEAR = datetime(datetime.now(UTC).year + 1, 1, 1, tzinfo=UTC)


@pytest.fixture
async def sync(flows, client):
    queues = set()

    async def sync(folder=flows.folder, queue=flows.task_queue, **options):
        queues.add(queue)
        await Schedules(Deployment(client, Project.load(folder), queue)).sync(**options)

    yield sync
    for queue in queues:
        ids = {schedule_id(queue, flow, index) for flow in ("main", "other") for index in (0, 1)}
        for id in await schedules.described(client.cluster.temporal, ids):
            await client.cluster.temporal.get_schedule_handle(id).delete()


def write(flows, triggers, name="main"):
    return flows.write(name, f"triggers: {triggers}\nsteps: [{{set: 1}}]")


async def lists(flows, expected, queue=None):
    async def is_listed():
        found = await flows.client.schedules(queue or flows.task_queue)
        return [(schedule["flow"], schedule["when"]) for schedule in found] == expected

    await until(is_listed)


async def matching(flows, start, end):
    """When Temporal itself says that the schedule fires."""
    request = ListScheduleMatchingTimesRequest(
        namespace="default",
        schedule_id=schedule_id(flows.task_queue, "main", 0),
        start_time=start,
        end_time=end,
    )
    found = await flows.client.cluster.temporal.workflow_service.list_schedule_matching_times(request)
    return [at.ToDatetime(UTC) for at in found.start_time]


async def test_a_schedule_starts_runs_with_its_input(flows, sync, service, client):
    flows.write(
        "main",
        """
        inputs: {region: {type: string}}
        triggers: [{every: 1s, input: {region: north}}]
        steps: [{http: {method: POST, url: $URL/tick, json: "{{ input }}"}}]
        """,
    )
    await sync()
    async with flows.served():
        await until(lambda: len(service.calls("/tick")) >= 2)
        (schedule,) = await until(lambda: client.schedules(flows.task_queue))
        assert (await client.wait(schedule["last_run"]))["input"] == {"region": "north"}


async def test_daily_at_half_past_two_in_berlin_fires_once_each_day_of_the_year(flows, sync):
    write(flows, "[{cron: 30 2 * * *, timezone: Europe/Berlin}]")
    await sync()
    times = await matching(flows, NEXT_YEAR, NEXT_YEAR + timedelta(days=365))
    local = [at.astimezone(ZoneInfo("Europe/Berlin")) for at in times]
    assert [at.date() for at in local] == [NEXT_YEAR.date() + timedelta(days=n) for n in range(365)]
    odd = [f"{at:%b %H:%M:%S %Z}" for at in local if f"{at:%H:%M:%S}" != "02:30:00"]
    assert odd == ["Mar 03:00:00 CEST"]


async def test_with_both_day_fields_either_one_fires(flows, sync):
    write(flows, "[{cron: 0 9 1 * MON}]")
    await sync()
    days = (NEXT_YEAR + timedelta(days=n, hours=9) for n in range(365))
    expected = [at for at in days if at.day == 1 or at.weekday() == 0]
    assert await matching(flows, NEXT_YEAR, NEXT_YEAR + timedelta(days=365)) == expected


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize(
    "cron",
    ["0,45 0-3,23 * * SUN,SAT", "15 1 * * 7", "@daily", "0 2 */2 * 0", "*/30 0-3,23 * * 0", "30 * * * 0"],
)
async def test_temporal_fires_when_unix_cron_would(flows, sync, cron, zone):
    write(flows, f"[{{cron: '{cron}', timezone: {zone}}}]")
    await sync()
    start, end = NEXT_YEAR + timedelta(days=60, seconds=5), NEXT_YEAR + timedelta(days=320, seconds=5)
    expected = {at.astimezone(UTC) for at in takewhile(end.__gt__, firings(cron, start, ZoneInfo(zone)))}
    assert await matching(flows, start, end) == sorted(expected)


async def test_schedules_follow_the_files_and_a_pause_survives(flows, sync, client):
    write(flows, "[{every: 1h}, {cron: '@daily'}]")
    other = write(flows, "[{every: 2h}]", "other")
    await sync()
    await lists(flows, [("main", "every 1h"), ("main", "cron @daily (UTC)"), ("other", "every 2h")])
    handle = client.cluster.temporal.get_schedule_handle(schedule_id(flows.task_queue, "main", 0))
    await sync()
    assert (await handle.describe()).info.last_updated_at is None
    await handle.pause()
    write(flows, "[{every: 3h}]")
    other.unlink()
    await sync()
    await lists(flows, [("main", "every 3h")])
    assert (await handle.describe()).schedule.state.paused


async def test_a_pause_follows_its_trigger_to_another_position(flows, sync, client):
    def at(index):
        return client.cluster.temporal.get_schedule_handle(schedule_id(flows.task_queue, "main", index))

    write(flows, "[{every: 1h}]")
    await sync()
    await at(0).pause()
    for triggers, paused in (
        ("[{every: 2h}, {every: 1h}]", [False, True]),
        ("[{every: 1h}, {every: 2h}]", [True, False]),
        ("[{every: 2h}]", [False]),
    ):
        write(flows, triggers)
        await sync()
        assert [(await at(n).describe()).schedule.state.paused for n in range(len(paused))] == paused


async def test_a_schedule_takes_a_new_key_so_that_the_old_one_can_go(flows, client, monkeypatch):
    old, new = (f"{name}:{name * 42}A=" for name in "ab")
    write(flows, "[{every: 3000d}]")
    for keys in (old, f"{new},{old}", new):
        monkeypatch.setenv(KEYS, keys)
        async with catchflow.connect() as keyed:
            await Schedules(Deployment(keyed, Project.load(flows.folder), flows.task_queue)).sync()
            handle = keyed.cluster.temporal.get_schedule_handle(schedule_id(flows.task_queue, "main", 0))
            (input,) = (await handle.describe()).raw_description.schedule.action.start_workflow.input.payloads
    await handle.delete()
    assert Keyring.configured().decrypted(input).data == b"{}"


@pytest.mark.parametrize("broken", ["name: main\nsteps: [{htp: {}}]", "name: main\nsteps: [{"])
async def test_a_flow_with_a_mistake_keeps_its_schedule(flows, sync, broken):
    write(flows, "[{every: 1h}]")
    await sync()
    await lists(flows, [("main", "every 1h")])
    flows.write("main", broken)
    await sync()
    await lists(flows, [("main", "every 1h")])


async def test_other_projects_schedules_are_left_alone_unless_pruned(flows, sync, tmp_path):
    write(flows, "[{every: 2h}]", "other")
    theirs, their_queue = shutil.move(flows.folder, tmp_path / "theirs"), f"{flows.task_queue}:other"
    await sync(theirs)
    await sync(theirs, their_queue)
    await lists(flows, [("other", "every 2h")])
    write(flows, "[{every: 1h}]")
    await sync()
    await lists(flows, [("main", "every 1h"), ("other", "every 2h")])
    await sync(prune=True)
    await lists(flows, [("main", "every 1h")])
    await lists(flows, [("other", "every 2h")], their_queue)
