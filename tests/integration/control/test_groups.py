"""Groups, and the `retry` that they share with subflows."""

import threading

import pytest

from catchflow import ResumeError
from tests.support.flows import letters_of, steps_of
from tests.support.service import Reply, paths
from tests.support.waiting import until


def post(name, **options):
    more = "".join(f", {key}: {value}" for key, value in options.items())
    return f"{{id: {name}, http: {{method: POST, url: $URL/{name}}}{more}}}"


RESERVE = post("reserve", compensate=f"[{post('release')}]")
RETRY = "{max_attempts: 3, delays: 1ms, on: [422]}"
ORDER = f"{{id: order, retry: {RETRY}, steps: [{RESERVE}, {post('charge')}]}}"


def keys(service, path):
    return [request.key for request in service.calls(path)]


def log_of(record):
    return [line["message"] for line in record["log"]]


async def test_a_group_gives_its_last_output_and_later_steps_see_inside_it(flows):
    record = await flows.run(
        """
        steps:
          - {id: both, steps: [{id: one, set: 1}, {set: "{{ one + 1 }}"}]}
          - set: "{{ [both, one] }}"
        """
    )
    assert (record["output"], steps_of(record)["both"]["kind"]) == ([2, 1], "group")


@pytest.mark.parametrize("activities", ["shared", "per_step"])
async def test_a_retry_compensates_and_starts_over_under_new_keys(flows, service, activities):
    service.on("/charge", 422, 422, 200)
    record = await flows.run(f"activities: {activities}\nsteps: [{post('first')}, {ORDER}]")
    assert paths(service) == ["/first", *["/reserve", "/charge", "/release"] * 2, "/reserve", "/charge"]
    assert len({request.key for request in service.requests}) == 9
    steps = steps_of(record)
    assert (record["status"], list(steps)) == ("completed", ["first", "order", "reserve", "charge"])
    assert [bool(made["error"]) for made in steps["order"]["attempt_history"]] == [True, True, False]
    assert log_of(record) == ["Starting over, having compensated reserve."] * 2


async def test_after_its_last_attempt_the_rules_apply(flows, service):
    service.on("/charge", 422)
    record = await flows.run(
        f"steps: [{ORDER[:-1]}, on_error: {{fallback: later}}}}]\n"
        "output: '{{ [order, order_error.path, order_error.attempts, reserve.status] }}'"
    )
    assert (record["status"], record["output"]) == ("completed_with_errors", ["later", "charge", 3, 200])


async def test_only_the_errors_of_its_policy_start_it_over_and_defaults_give_it_none(flows, service):
    service.on("/charge", 404)
    assert (await flows.run(f"steps: [{ORDER}]"))["error"]["status"] == 404
    await flows.run(
        f"defaults: {{retry: {{delays: 1ms, on: 404}}}}\nsteps: [{{steps: [{post('a')}, {post('charge')}]}}]"
    )
    assert paths(service) == ["/reserve", "/charge", "/release", "/a", "/charge", "/charge"]


async def test_a_new_attempt_sees_nothing_of_the_one_before(flows, service):
    service.on("/which", {"long": True}, {"long": False})
    record = await flows.run(
        """
        steps:
          - retry: {delays: 1ms, on: again}
            steps:
              - {id: which, http: {url: $URL/which}}
              - if: "{{ which.body.long }}"
                then:
                  - {id: extra, set: 1}
                  - {id: all, for_each: [1], on_item_error: continue, steps: [{fail: no}]}
                  - fail: {code: again}
        output: "{{ [extra, all] }}"
        """
    )
    assert record["output"] == [None, None] and "extra" not in steps_of(record)


@pytest.mark.parametrize("rule", ["stop", "continue"])
async def test_it_never_starts_over_while_a_write_is_in_doubt(flows, service, rule):
    service.on("/charge", Reply(drop=True))
    inside = f"[{RESERVE}, {post('charge', on_error=rule)}, {{fail: {{code: again}}}}]"
    record = await flows.run(f"steps: [{{retry: {{delays: 1ms, on: [connection, again]}}, steps: {inside}}}]")
    assert (record["status"], paths(service)) == ("failed", ["/reserve", "/charge", "/release"])
    assert log_of(record)[0].startswith("Not started over: a write in it may have gone through")


@pytest.mark.parametrize(
    "holder",
    ["{flow: inner}", "{for_each: [1], steps: [%s]}", "{repeat: {until: '{{ index }}'}, steps: [%s]}"],
)
async def test_a_doubt_is_found_in_subflows_items_and_past_rounds(flows, service, holder):
    service.on("/charge", Reply(drop=True), 200)
    flows.write("inner", f"steps: [{(charge := post('charge', on_error='continue'))}]")
    inside = f"[{post('a')}, {holder.replace('%s', charge)}, {{fail: {{code: again}}}}]"
    record = await flows.run(f"steps: [{{retry: {{delays: 1ms, on: again}}, steps: {inside}}}]")
    assert (record["error"]["code"], len(service.calls("/a"))) == ("again", 1)


async def test_it_does_not_start_over_when_a_compensation_fails(flows, service):
    service.on("/charge", 422)
    service.on("/release", 404)
    record = await flows.run(f"steps: [{ORDER}]")
    assert paths(service) == ["/reserve", "/charge", "/release"]
    assert (record["error"]["status"], record["cleanup_errors"][0]["status"]) == (422, 404)
    assert steps_of(record)["order"]["attempt_history"][-1]["retry_in"] is None


async def test_it_does_not_start_over_once_it_has_left_dead_letters(flows, service):
    service.on("/charge", 422)
    loop = "{for_each: [1], on_item_error: dead_letter, steps: [{fail: no}]}"
    record = await flows.run(f"steps: [{{retry: {RETRY}, steps: [{loop}, {post('charge')}]}}]")
    assert (paths(service), len(await letters_of(flows, record))) == (["/charge"], 1)


async def test_a_timeout_stops_the_steps_and_each_attempt_has_its_own(flows, service):
    service.on("/slow", Reply(gate=threading.Event()), 200)
    record = await flows.run(
        f"steps: [{{id: all, timeout: [2s, 1m], retry: {{delays: 1ms}}, "
        f"steps: [{RESERVE}, {{http: {{url: $URL/slow}}, timeout: 1m}}]}}]"
    )
    assert paths(service) == ["/reserve", "/slow", "/release", "/reserve", "/slow"]
    assert (
        steps_of(record)["all"]["attempt_history"][0]["error"]["message"] == "all did not finish within 2s."
    )


async def test_a_timeout_ends_a_wait_and_is_an_ordinary_error(flows):
    record = await flows.run(
        """
        steps:
          - {id: all, timeout: 100ms, steps: [{wait: 1h}], on_error: {when: {type: timeout}, fallback: late}}
        """
    )
    assert (record["output"], steps_of(record)["wait-1"]["status"]) == ("late", "cancelled")


async def test_a_resume_reuses_the_last_attempt_and_has_attempts_of_its_own(flows, service):
    service.on("/check", 422, 422, 422, 422, 200)
    steps = f"[{post('note')}, {{http: {{url: $URL/check}}}}]"
    failed = await flows.run(f"steps: [{{retry: {RETRY}, steps: {steps}}}]")
    service.requests.clear()
    assert (await flows.resume(failed))["status"] == "completed"
    assert paths(service) == ["/check", "/note", "/check"]


async def test_a_run_that_is_cancelled_between_attempts_is_resumed_without_repeating_a_write(flows, service):
    service.on("/charge", 422, 200)
    steps = f"[{post('note')}, {RESERVE}, {post('charge')}]"
    flows.write("main", f"steps: [{{retry: {{delays: 1h, on: 422}}, steps: {steps}}}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/release"))
        await flows.client.cancel(run)
        record = await flows.resume(await flows.client.wait(run))
    assert record["status"] == "completed"
    assert paths(service) == ["/note", "/reserve", "/charge", "/release", "/reserve", "/charge"]
    assert len(set(keys(service, "/reserve"))) == 2


async def test_resending_a_finished_group_repeats_its_writes_only_with_consent(flows, service):
    service.on("/check", 422, 200)
    failed = await flows.run(f"steps: [{{id: all, steps: [{post('note')}]}}, {{http: {{url: $URL/check}}}}]")
    with pytest.raises(ResumeError, match="note"):
        await flows.resume(failed, step="all")


async def test_a_group_in_a_loop_starts_over_for_its_item_and_in_a_replay(flows, service):
    service.on("/charge", 200, 422, 422, 422, 422, 200)
    record = await flows.run(f"steps: [{{for_each: [1, 2], on_item_error: dead_letter, steps: [{ORDER}]}}]")
    assert (len(set(keys(service, "/reserve"))), len(service.calls("/release"))) == (4, 2)
    service.requests.clear()
    await flows.client.replay(*await letters_of(flows, record))
    assert paths(service) == ["/charge", "/release", "/reserve", "/charge"]


async def test_a_subflow_is_retried_as_a_new_run_under_new_keys(flows, service):
    service.on("/charge", 422, 200)
    flows.write("inner", f"steps: [{RESERVE}, {post('charge')}]")
    record = await flows.run(f"steps: [{{id: order, flow: inner, retry: {RETRY}}}]")
    assert paths(service) == ["/reserve", "/charge", "/release", "/reserve", "/charge"]
    assert len({request.key for request in service.requests}) == 5
    assert (record["status"], steps_of(record)["order"]["attempts"]) == ("completed", 2)


@pytest.mark.parametrize("path, reply", [("/charge", Reply(drop=True)), ("/release", 404)])
async def test_a_subflow_with_a_loose_end_is_not_retried(flows, service, path, reply):
    service.on("/charge", 422)
    service.on(path, reply)
    flows.write("inner", f"steps: [{RESERVE}, {post('charge')}]")
    record = await flows.run("steps: [{flow: inner, retry: {delays: 1ms, on: [422, connection]}}]")
    assert (record["status"], paths(service)) == ("failed", ["/reserve", "/charge", "/release"])


async def test_a_subflow_that_failed_only_in_finally_is_not_retried(flows, service):
    service.on("/tidy", 422)
    flows.write("inner", f"steps: [{RESERVE}]\nfinally: [{post('tidy')}]")
    record = await flows.run(f"steps: [{{flow: inner, retry: {RETRY}}}]")
    assert (record["status"], paths(service)) == ("failed", ["/reserve", "/tidy"])


async def test_a_timeout_lets_a_write_finish_and_then_compensates_it(flows, service):
    service.on("/reserve", Reply(json={}, delay=3), 200)
    steps = f"[{RESERVE}, {post('charge')}]"
    record = await flows.run(f"steps: [{{timeout: [2s, 1m], retry: {{delays: 1ms}}, steps: {steps}}}]")
    assert (record["status"], paths(service)) == (
        "completed",
        ["/reserve", "/release", "/reserve", "/charge"],
    )


async def test_a_worker_that_is_killed_while_it_compensates_repeats_no_recorded_write(flows, service):
    service.on("/charge", 422, 200)
    service.on("/look", Reply(gate=threading.Event()), 200)
    first = post("first", compensate="[{http: {url: $URL/look}}]")
    flows.write("main", f"steps: [{{retry: {RETRY}, steps: [{first}, {RESERVE}, {post('charge')}]}}]")
    worker, run = flows.worker(), await flows.start()
    await until(lambda: service.calls("/look"), 120)
    worker.kill()
    async with flows.served():
        assert (await flows.client.wait(run))["status"] == "completed"
    attempt = ["/first", "/reserve", "/charge"]
    assert paths(service) == [*attempt, "/release", "/look", "/look", *attempt]


async def test_a_subflow_that_has_used_up_its_attempts_is_resumed_in_its_last_run(flows, service):
    service.on("/charge", 422, 422, 422, 200)
    flows.write("inner", f"steps: [{post('note')}, {post('charge')}]")
    failed = await flows.run(f"steps: [{{flow: inner, retry: {RETRY}}}]")
    assert (await flows.resume(failed))["status"] == "completed"
    assert (len(service.calls("/note")), len(service.calls("/charge"))) == (3, 4)
