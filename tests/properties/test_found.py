"""The smallest case of each fault that the random flows, the fuzzer or the chaos run brought to light."""

import asyncio
import threading

import pytest

from catchflow.activities import steps
from catchflow.client import approvals
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.temporal.cluster import UnreachableError
from tests.support.service import Reply
from tests.support.waiting import until


async def test_a_rules_steps_do_not_undo_what_another_branch_did_meanwhile(flows, service):
    second_is_in_its_rule, first_has_gone_on = threading.Event(), threading.Event()
    first_is_in_its_rule = threading.Event()
    service.on("/one", 404)
    service.on("/two", Reply(404, gate=first_is_in_its_rule))
    service.on("/rule/one", lambda _: first_is_in_its_rule.set() or Reply(gate=second_is_in_its_rule))
    service.on("/rule/two", lambda _: second_is_in_its_rule.set() or Reply(gate=first_has_gone_on))
    service.on("/on", lambda _: first_has_gone_on.set() or 200)
    record = await flows.run(
        """
        defaults: {timeout: 1m}
        steps:
          - parallel:
              left:
                - {id: one, http: {url: $URL/one}, on_error: {steps: [{http: {url: $URL/rule/one}}], fallback: 1}}
                - http: {url: $URL/on}
              right:
                - {id: two, http: {url: $URL/two}, on_error: {steps: [{http: {url: $URL/rule/two}}], fallback: 2}}
        output: "{{ [one, two] }}"
        """
    )
    assert record["output"] == [1, 2]


POST = "method: POST, url: $URL"


def paths(service):
    return " ".join(request.path[1:] for request in service.requests)


@pytest.mark.parametrize("block", ["if: true, then", "for_each: [1], steps"])
async def test_a_resume_redoes_what_was_undone_inside_a_step_that_was_continued_past(flows, service, block):
    service.on("/missing", 404)
    service.on("/last", 400, 200)
    inner = (
        f"{{http: {{{POST}/book}}, compensate: [{{http: {{{POST}/undo}}}}]}}, {{http: {{url: $URL/missing}}}}"
    )
    record = await flows.run(
        f"steps: [{{{block}: [{inner}], on_error: continue}}, {{http: {{{POST}/last}}}}]"
    )
    assert (await flows.resume(record))["status"] == "completed_with_errors"
    assert paths(service) == "book missing last undo book missing last"


async def test_a_finished_loops_failed_items_stay_failed_through_a_resume_that_ends_before_it(flows, service):
    service.on("/item", Reply(drop=True))
    service.on("/first", 200, 400, 200)
    service.on("/last", 400, 200)
    record = await flows.run(
        f"""
        steps:
          - {{http: {{{POST}/first}}, compensate: [{{log: undone}}]}}
          - {{for_each: [1], on_item_error: continue, steps: [{{http: {{{POST}/item}}}}]}}
          - http: {{{POST}/last}}
        """
    )
    assert (await flows.resume(await flows.resume(record)))["status"] == "completed_with_errors"
    assert paths(service) == "first item last first first last"


async def test_a_decision_that_no_worker_answers_says_so(flows, monkeypatch):
    async def is_waiting():
        return (await flows.client.record(run))["status"] == "waiting"

    flows.write("main", "steps: [{approval: Go on}]")
    async with flows.served():
        run = await flows.start()
        await until(is_waiting)
    monkeypatch.setattr(approvals, "_ANSWER_SECONDS", 1)
    with pytest.raises(UnreachableError, match="No worker answered"):
        await flows.client.approve(run, by="ops")


def test_the_root_of_a_negative_number_is_an_error_and_not_text():
    with pytest.raises(StepError, match="not a finite number"):
        render("{{ n ** 0.5 }}", {"n": -8})


def test_a_slice_of_a_literal_number_fails_without_a_warning_from_python(recwarn):
    with pytest.raises(StepError, match="not subscriptable"):
        render("{{ 1[1:] }}", {})
    assert not recwarn.list


async def test_an_attempt_that_waited_in_its_worker_until_it_was_given_up_sends_nothing(
    flows, service, monkeypatch
):
    with_retries, has_ended, is_over = steps._with_retries, asyncio.Event(), asyncio.Event()

    async def late(call, info, resources):
        if info.attempt > 1:
            return await with_retries(call, info, resources)
        await has_ended.wait()
        try:
            return await with_retries(call, info, resources)
        finally:
            is_over.set()

    monkeypatch.setattr(steps, "_with_retries", late)
    flows.write("main", f"steps: [{{http: {{{POST}/pay}}, retry: {{delays: 1ms}}}}]")
    async with flows.served():
        assert (await flows.client.wait(await flows.start()))["status"] == "completed"
        has_ended.set()
        await is_over.wait()
    assert paths(service) == "pay"
