"""`retry-now` ends a wait to retry, however the step is carried."""

import pytest

from catchflow.client import NotRetryingError
from tests.support.flows import steps_of
from tests.support.waiting import until

RETRY = "retry: {max_attempts: 3, delays: [1h], on: [server_error]}"
READ = f"{{id: call, http: {{url: $URL/call}}, {RETRY}}}"
WRITE = READ.replace("url:", "method: POST, url:")
BARE = "{id: inner, http: {url: $URL/call}, retry: {max_attempts: 1}}"


async def hurried(flows, run, calls, **options):
    """Once the service has had so many calls, and a step has begun to wait."""

    async def attempt():
        try:
            return len(flows.service.requests) >= calls and await flows.client.retry_now(run, **options)
        except NotRetryingError:
            return None

    return (await until(attempt))["steps"]


@pytest.mark.parametrize(
    ("flow", "path"),
    [
        (f"steps: [{READ}]", "call"),
        (f"steps: [{WRITE}]", "call"),
        (f"activities: per_step\nsteps: [{WRITE}]", "call"),
        (f"steps: [{{id: rows, for_each: [1], steps: [{READ}]}}]", "rows[0]/call"),
        (f"steps: [{{id: call, steps: [{BARE}], {RETRY}}}]", "call"),
        (f"steps: [{{id: call, flow: bare, {RETRY}}}]", "call"),
        ("steps: [{id: sub, flow: child}]", "sub/call"),
    ],
)
async def test_each_wait_is_ended_and_recorded(flows, service, flow, path):
    service.on("/call", 503, 503, 200)
    flows.write("child", f"steps: [{WRITE}]")
    flows.write("bare", f"steps: [{BARE}]")
    flows.write("main", flow)
    async with flows.served():
        run = await flows.start()
        assert await hurried(flows, run, 1, by="ann", comment="It is back") == [path]
        await hurried(flows, run, 2, by="bo")
        record = await flows.client.wait(run)
    assert (record["status"], len(service.requests)) == ("completed", 3)
    assert [(r["by"], r["comment"], r["steps"]) for r in record["repairs"]] == [
        ("ann", "It is back", [path]),
        ("bo", None, [path]),
    ]
    if path == "call":
        assert steps_of(record)["call"]["attempts"] == 3
        assert len({request.key for request in service.requests}) == 1


async def test_a_step_can_be_named_and_other_waits_are_left_alone(flows, service):
    service.on("/call", 503, 503, 200)
    flows.write(
        "main", f"steps: [{{id: rows, for_each: [0, 1], concurrency: 2, steps: [{READ}, {{wait: 1h}}]}}]"
    )

    async def retrying():
        return [wait["step"] for wait in (await flows.client.record(run)).get("retrying", ())]

    async def are_waiting(*paths):
        return sorted(await retrying()) == list(paths)

    async with flows.served():
        run = await flows.start()
        await until(lambda: are_waiting("rows[0]/call", "rows[1]/call"))
        with pytest.raises(NotRetryingError, match=r"These are: rows\[\d\]/call"):
            await flows.client.retry_now(run, step="other")
        assert await hurried(flows, run, 2, step="rows[1]") == ["rows[1]/call"]
        await until(lambda: len(service.requests) == 3)
        await until(lambda: are_waiting("rows[0]/call"))
        await flows.client.cancel(run)
        assert (await flows.client.wait(run))["status"] == "cancelled"
    with pytest.raises(NotRetryingError, match="has ended"):
        await flows.client.retry_now(run)


async def test_a_temporal_step_is_retried_now(flows):
    call = f"temporal: {{activity: unserved, task_queue: {flows.task_queue}-none}}, timeout: 1s"
    flows.write("main", f"steps: [{{id: call, {call}, retry: {{max_attempts: 2, delays: [1h]}}}}]")
    async with flows.served():
        run = await flows.start()
        assert await hurried(flows, run, 0) == ["call"]
        assert (await flows.client.wait(run))["error"]["attempts"] == 2


async def test_a_request_waits_for_a_worker_and_its_wait_is_not_ended_twice(flows, service):
    service.on("/call", 503, 200)
    flows.write("main", f"steps: [{{id: call, steps: [{BARE}], {RETRY}}}]")

    async def is_waiting():
        return "retrying" in await flows.client.record(run)

    async with flows.served():
        run = await flows.start()
        await until(is_waiting)
    await flows.client.retry_now(run)
    assert not await is_waiting()
    with pytest.raises(NotRetryingError):
        await flows.client.retry_now(run)
    async with flows.served():
        assert (await flows.client.wait(run))["status"] == "completed"
