"""A write's `in_doubt` check, however the write is carried."""

import threading
from collections import Counter

import pytest

from catchflow.client import RepeatsWritesError
from tests.support.flows import ended, letters_of, steps_of
from tests.support.payments import LOST, NEVER_ARRIVES, Payments, pay
from tests.support.service import Reply, paths
from tests.support.waiting import until

BEFORE = "{http: {method: POST, url: $URL/before}}"
WAYS = {
    "alone": "steps: [%s]",
    "in a segment": f"steps: [{BEFORE}, %s]",
    "per step": f"activities: per_step\nsteps: [{BEFORE}, %s]",
    "in a loop": "steps: [{for_each: [1], steps: [%s]}]",
    "in a loop, per step": "activities: per_step\nsteps: [{for_each: [1], steps: [%s]}]",
    "in a round": "steps: [{repeat: {until: true}, steps: [%s]}]",
    "in finally": "steps: [{set: 1}]\nfinally: [%s]",
}
SHIP = "{id: ship, http: {method: POST, url: $URL/ship, json: '{{ [pay.body, pay_error] }}'}}"


@pytest.fixture
def payments(service):
    return Payments(service)


@pytest.mark.parametrize("way", WAYS)
async def test_a_write_is_sent_again_under_its_key_only_until_it_has_gone_through(
    flows, service, payments, way
):
    payments.script(NEVER_ARRIVES, 503, 504, LOST)
    record = await flows.run(WAYS[way] % f"{pay()}, {SHIP}")
    assert record["status"] == "completed", record["error"]
    sent = [path for path in paths(service) if path != "/before"]
    assert sent == ["/pay", "/find", "/pay", "/pay", "/find", "/pay", "/find", "/ship"]
    assert len({request.key for request in service.calls("/pay")}) == 1
    assert (payments.made, service.calls("/ship")[0].json) == (["a"], [{"order": "a"}, None])


async def test_the_record_says_what_each_check_found(flows, payments):
    payments.script(NEVER_ARRIVES, LOST)
    record = await flows.run(f"steps: [{pay(step='cost: 1', find='cost: 0.25')}]")
    step = steps_of(record)["pay"]
    assert (step["status"], step["error"], step["output"]) == ("completed", None, {"body": {"order": "a"}})
    tries = step["attempt_history"]
    assert [(made["went_through"], made["error"]["outcome_unknown"]) for made in tries] == [
        (False, False),
        (True, False),
    ]
    assert [line["message"].rpartition("that it ")[2] for line in record["log"]] == [
        "did not go through.",
        "went through.",
    ]
    assert (steps_of(record)["found"]["output"]["body"], record["cost"]) == ([{"order": "a"}], 1.5)


async def test_the_check_waits_for_a_write_that_timed_out_to_finish(flows, service, payments):
    service.on("/pay", Reply(delay=60))
    service.on("/find", [{"order": "a"}])
    record = await flows.run(f"steps: [{pay(after='1s', step='timeout: 1s')}]")
    (sent,), (asked,) = service.calls("/pay"), service.calls("/find")
    assert (record["status"], record["counts"]["timeouts"]) == ("completed", 1) and asked.at > sent.at + 1


async def test_a_write_that_never_goes_through_fails_for_certain_and_keeps_its_key(flows, service, payments):
    payments.script(*[NEVER_ARRIVES] * 2, 200)
    record = await flows.run(f"steps: [{pay(attempts=2)}]")
    error = record["error"]
    assert (error["step"], error["attempts"], error["outcome_unknown"]) == ("pay", 2, False)
    assert "did not go through" in error["message"] and not error["suggestion"]
    assert (await flows.resume(record))["status"] == "completed"
    assert paths(service) == ["/pay", "/find", "/pay", "/find", "/pay"]
    assert len({request.key for request in service.calls("/pay")}) == 1


@pytest.mark.parametrize("way", ["alone", "in a loop", "per step"])
@pytest.mark.parametrize("fate", [LOST, NEVER_ARRIVES])
async def test_a_failed_check_leaves_the_doubt_to_a_resume_that_needs_no_consent(
    flows, service, payments, way, fate
):
    payments.script(fate, 200)
    service.on("/find", 403, 403, payments.find)
    record = await flows.run(WAYS[way] % f"{pay()}, {SHIP}")
    error = record["error"]
    assert (error["step"], error["code"], error["outcome_unknown"]) == ("pay", "connection_failed", True)
    assert "Its check failed at found" in error["message"] and "403" in error["message"]
    record = await flows.resume(record)
    assert (record["error"]["step"], record["error"]["outcome_unknown"]) == ("pay", True)
    assert len(service.calls("/pay")) == 1
    assert (await flows.resume(record))["status"] == "completed"
    assert (payments.made, len({request.key for request in service.calls("/pay")})) == (["a"], 1)


async def test_a_resume_goes_by_the_check_that_the_flow_has_today(flows, service, payments):
    payments.script(LOST)
    service.on("/find", 403, payments.find)
    unchecked = "steps: [{id: pay, http: {method: POST, url: $URL/pay, json: {order: a}}}]"
    record = await flows.resume(await flows.run(unchecked), f"steps: [{pay()}]")
    with pytest.raises(RepeatsWritesError):
        await flows.resume(record, unchecked)
    assert (await flows.resume(record, f"steps: [{pay()}]"))["status"] == "completed"
    assert paths(service) == ["/pay", "/find", "/find"]


async def test_an_operators_word_stands_in_for_a_check_and_a_new_input_needs_consent(
    flows, service, payments
):
    payments.script(LOST, LOST, 200)
    service.on("/find", 403)
    flow = f"steps: [{pay(order='{{ input.order }}')}, {SHIP}]"
    first, second = [await flows.run(flow, {"order": order}) for order in "ab"]
    assert (await flows.resume(first, outputs={"pay": {"body": "by hand"}}))["status"] == "completed"
    assert (service.calls("/ship")[0].json, len(service.calls("/find"))) == (["by hand", None], 2)
    service.on("/find", payments.find)
    with pytest.raises(RepeatsWritesError):
        await flows.resume(second, input={"order": "c"})
    assert (await flows.resume(second, input={"order": "c"}, repeat_writes=True))["status"] == "completed"
    assert payments.made == ["a", "b", "c"]


async def test_an_on_error_flow_checks_its_own_writes(flows, service, payments):
    payments.script(LOST)
    flows.write("report", f"roles: on_error\nsteps: [{pay()}]")
    record = await flows.run("on_failure: report\nsteps: [{fail: x}]")
    assert (record["on_failure"][0]["status"], paths(service)) == ("completed", ["/pay", "/find"])


async def test_dead_letters_in_doubt_are_checked_as_they_are_replayed(flows, service, payments):
    payments.script(LOST, NEVER_ARRIVES, 200)
    service.on("/find", 403, 403, payments.find)
    step = pay(order="{{ item }}", happened="{{ found.body is not empty and input.sure }}")
    loop = f"steps: [{{for_each: [a, b], on_item_error: dead_letter, steps: [{step}]}}]"
    letters = await letters_of(flows, await flows.run(loop, {"sure": True}))
    assert [(await flows.client.replay(letter))["status"] for letter in letters] == ["completed"] * 2
    assert (payments.made, len(service.calls("/pay"))) == (["a", "b"], 3)


async def test_lanes_and_subflows_settle_their_own_writes(flows, payments):
    payments.script(*[LOST, NEVER_ARRIVES, 200] * 20)
    flows.write("inner", f"steps: [{pay(order='{{ input.order }}', attempts=20)}]")
    each = f"{pay(order='{{ item }}', attempts=20)}, {{flow: {{name: inner, input: {{order: '-{{{{ item }}}}'}}}}}}"
    record = await flows.run(
        f"steps: [{{for_each: '{{{{ range(1, 7) }}}}', concurrency: 4, steps: [{each}]}}]"
    )
    assert record["status"] == "completed"
    assert sorted(Counter(payments.made).values()) == [1] * 12


async def test_a_write_that_went_through_is_compensated_and_its_group_may_start_over(
    flows, service, payments
):
    payments.script(LOST, 200)
    service.on("/ship", 409, 200)
    undo = "compensate: [{http: {method: POST, url: $URL/refund, json: '{{ pay.body }}'}}]"
    record = await flows.run(
        f"steps: [{{steps: [{pay(step=undo)}, {SHIP}], retry: {{on: 409, delays: 1ms}}}}]"
    )
    assert record["status"] == "completed"
    assert paths(service) == ["/pay", "/find", "/ship", "/refund", "/pay", "/ship"]
    assert service.calls("/refund")[0].json == {"order": "a"}


async def test_a_compensation_can_have_a_check(flows, service, payments):
    payments.script(LOST)
    record = await flows.run(
        f"steps: [{{set: 1, compensate: [{pay(order='{{ error.code }}')}]}}, {{fail: No}}]"
    )
    assert (record["cleanup_errors"], payments.made, paths(service)) == ([], ["failed"], ["/pay", "/find"])


@pytest.mark.parametrize("stop", ["cancel", "terminate"])
async def test_a_check_that_is_stopped_is_made_anew_by_the_resume(flows, service, payments, stop):
    payments.script(LOST)
    service.on("/find", [], payments.find)
    service.on("/slow", Reply(gate=threading.Event()), 200)
    flows.write("main", f"steps: [{pay(more=', {http: {url: $URL/slow}}')}]")
    async with flows.served():
        run = await flows.start()
        await until(lambda: service.calls("/slow"))
        await getattr(flows.client.cluster.temporal.get_workflow_handle(run), stop)()
        record = await flows.resume(await flows.client.wait(run))
    assert (record["status"], payments.made, len(service.calls("/pay"))) == ("completed", ["a"], 1)


async def test_a_rule_inside_a_check_counts_and_its_secrets_stay_hidden(flows, service, payments):
    payments.script(LOST)
    service.on("/find", [{"order": "s3cr3t-receipt"}])
    service.on("/slow", 404)
    step = pay(find="secret: true", more=", {http: {url: $URL/slow}, on_error: continue}")
    flows.write("main", f"steps: [{step}, {{wait: 1s}}, {{log: 'Paid {{{{ pay.body.order }}}}'}}]")
    async with flows.served():
        record = await ended(flows)
    assert record["status"] == "completed_with_errors" and "s3cr3t" not in str(
        record["log"] + record["steps"]
    )


async def test_a_dry_run_neither_writes_nor_checks(flows, service):
    record = await flows.run(f"steps: [{pay()}]", dry_run=True)
    assert (record["status"], service.requests) == ("completed", [])
