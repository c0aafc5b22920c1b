"""Costs that depend on an answer, and totals that leave out nothing which was paid."""

import asyncio

import pytest

from catchflow import Project
from catchflow.testing.cases import Case
from catchflow.testing.running import rehearsal
from tests.support.flows import ended
from tests.support.service import Reply
from tests.support.waiting import until

ASK = "{id: ask, http: {method: POST, url: $URL/ask}, cost: '{{ output.body.tokens }}'}"
SAVE = "{id: save, http: {url: '$URL/save/{{ index }}'}, cost: 0.1}"


async def spent(flows):
    return (await asyncio.to_thread(flows.command, "credits", "--json")).json["spent"]


async def test_failed_items_keep_what_their_steps_cost_through_a_resume(flows, service):
    service.on("/ask", {"tokens": 5})
    service.on("/save/1", 404, 200)
    flows.write("ask", f"steps: [{ASK}]")
    flows.write(
        "main",
        f"steps: [{{id: each, for_each: [0, 1, 2], on_item_error: continue, steps: [{{flow: ask}}, {SAVE}]}}]",
    )
    async with flows.served():
        record = await ended(flows)
        output = record["output"]
        assert (record["cost"], output["cost"], output["failures"][0]["cost"]) == (15.3, 15.3, 5.1)
        resumed = await flows.client.resume(record["id"], step="each")
        assert resumed["cost"] == resumed["output"]["cost"] == await spent(flows) == 15.4


async def test_a_resumed_subflow_is_counted_once(flows, service):
    service.on("/ask", {"tokens": 5})
    service.on("/save", 404, 404, 200)
    flows.write("child", f"steps: [{ASK}, {{http: {{url: $URL/save}}, cost: 1}}]")
    record = await flows.run("steps: [{flow: child}]")
    again = await flows.resume(record)
    assert [record["cost"], again["cost"], (await flows.resume(again))["cost"]] == [6, 7, 8]


async def test_nothing_that_the_journal_drops_is_lost_to_the_total(flows):
    flows.write(
        "main",
        """
        steps:
          - id: rounds
            repeat: {until: "{{ index == 599 }}"}
            steps: [{id: page, http: {url: $URL/x}, cost: 0.1}]
          - id: each
            for_each: "{{ range(120) }}"
            on_item_error: continue
            steps: [{id: bad, http: {url: $URL/x}, cost: 1}]
          - steps:
              - {id: hold, http: {url: $URL/x}, cost: 1000, compensate: [{id: free, http: {url: $URL/x}, cost: 10000}]}
              - {fail: No}
            retry: {max_attempts: 2, on: [failed]}
            on_error: continue
        output: ["{{ rounds.cost }}", "{{ each.cost }}", "{{ each.failures[-1].cost }}"]
        """,
    )
    async with rehearsal() as stage:
        case = Case(mocks={"page": 200, "bad": 404, "hold": 200, "free": 200})
        record = (await stage.run(Project.load(flows.folder), "main", case)).record
    assert (record["output"], record["cost"]) == ([60, 120, 1], 12180)


async def test_each_answer_is_paid_for_and_the_next_step_finds_the_limit(flows, service):
    service.on("/ask", {"tokens": 4}, 503, {}, {"tokens": 7, "ok": True})
    flows.write("catchflow", "credits: {per_run: 10}")
    flows.write(
        "main",
        """
        steps:
          - http: {url: $URL/ask}
            expect: "{{ output.body.ok }}"
            cost: "{{ output.body.tokens }}"
            retry: {delays: [10ms], max_attempts: 4}
          - {id: more, http: {url: $URL/more}, cost: "{{ 1 }}"}
        """,
    )
    async with flows.served():
        record = await ended(flows)
        assert (record["error"]["step"], record["error"]["code"]) == ("more", "out_of_credits")
        assert record["cost"] == await spent(flows) == 11 and not service.calls("/more")


@pytest.mark.parametrize("answer", [{}, {"tokens": -1}, {"tokens": "5"}])
async def test_a_write_whose_cost_is_unknown_fails_and_is_not_sent_again(flows, service, answer):
    service.on("/ask", Reply(json=answer))
    record = await flows.run(f"defaults: {{retry: {{delays: [10ms], on: [data]}}}}\nsteps: [{ASK}]")
    assert "its `cost` is unknown" in record["error"]["message"]
    assert record["error"]["outcome_unknown"] and len(service.requests) == 1


async def test_a_step_is_charged_though_its_first_attempts_were_never_sent(flows, service, monkeypatch):
    flows.write("main", "steps: [{http: {url: '$URL/{{ secrets.LATE }}'}, cost: 2, retry: deliver}]")
    async with flows.served():
        run = await flows.start()

        async def has_failed():
            return any(step["attempts"] for step in (await flows.client.record(run))["steps"])

        await until(has_failed)
        monkeypatch.setenv("CATCHFLOW_SECRET_LATE", "here")
        assert (await flows.client.wait(run))["cost"] == await spent(flows) == 2
