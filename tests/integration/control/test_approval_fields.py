"""An approval's `fields`."""

import pytest

from catchflow import StepError
from tests.support.events import awaiting, handle_of, output_of
from tests.support.server import in_process
from tests.support.waiting import until

FLOW = """
steps:
  - id: review
    approval:
      message: Check the total
      fields:
        total: {type: number, default: "{{ input.total }}"}
        currency: {enum: [EUR, USD]}
        note: {type: string, default: null}
output: "{{ review.values }}"
"""


async def asking(flows, input):
    return await awaiting(flows, await flows.start(input=input), what="approvals")


async def test_values_are_checked_when_it_is_decided_and_defaults_fill_the_rest(flows):
    flows.write("main", FLOW)
    async with flows.served():
        record = await asking(flows, {"total": 12.5})
        assert record["approvals"][0]["fields"]["total"] == {"type": "number", "default": 12.5}
        for values, why in (
            (None, "currency: is required"),
            ({"currency": "EUR", "total": "12"}, 'total: "12" is not of type "number"'),
            ({"currency": "EUR", "totl": 1}, r"totl: the approval has no such field \(did you mean 'total'"),
            ([1], "wanted a mapping"),
        ):
            with pytest.raises(StepError, match=why):
                await flows.client.approve(record["id"], by="ann", values=values)
        values = {"total": 12.5, "currency": "USD", "note": None}
        assert (await flows.client.approve(record["id"], by="ann", values={"currency": "USD"}))[
            "values"
        ] == values
        assert await output_of(flows, record["id"]) == values


async def test_a_default_that_does_not_fit_must_be_filled_in_but_not_to_reject(flows):
    flows.write("main", FLOW)
    async with in_process(flows) as http:
        first, second = [(await asking(flows, {"total": "illegible"}))["id"] for _ in range(2)]
        refused = await http.post(f"/api/runs/{first}/approve", json={"values": {"currency": "EUR"}})
        assert refused.status_code == 422
        assert refused.json()["error"]["fields"] == [{"field": "total", "message": "is required"}]
        await http.post(f"/api/runs/{first}/approve", json={"values": {"currency": "EUR", "total": 3}})
        assert (await output_of(flows, first))["total"] == 3
        await flows.client.reject(second, by="bob")
        assert (await flows.client.wait(second))["error"]["code"] == "rejected"


async def test_an_approval_without_fields_takes_no_values(flows):
    flows.write("main", "steps: [{approval: 'Go on?'}]")
    async with flows.served():
        run = (await asking(flows, {}))["id"]
        with pytest.raises(StepError, match="no such field"):
            await flows.client.approve(run, by="ann", values={"total": 1})
        await flows.client.approve(run, by="ann")
        assert await output_of(flows, run) == {"by": "ann", "comment": None}


async def test_a_signal_with_bad_values_is_passed_over_and_nobody_is_asked_twice(flows):
    flows.alert_to_service()
    flows.write("main", FLOW)
    async with flows.served():
        handle = handle_of(flows, run := (await asking(flows, {"total": 1}))["id"])
        await until(lambda: flows.alerts)
        await handle.signal("approve", {"by": "ann", "values": {"currency": "GBP"}})

        async def logged():
            return (await flows.client.record(run))["log"]

        assert (await until(logged))[0]["message"].startswith(
            "Passed over the approval by ann. Invalid values"
        )
        await handle.execute_update("approve", {"by": "bob", "values": {"currency": "EUR"}})
        assert (await output_of(flows, run))["currency"] == "EUR"
    assert len(flows.alerts) == 1


async def test_a_credential_in_a_default_is_masked_and_keeps_its_value(flows, service):
    flows.write(
        "main",
        """
        steps:
          - id: review
            approval: {message: Right?, fields: {key: {type: string, default: "{{ input.api_key }}"}}}
          - http: {method: POST, url: $URL/use, json: "{{ review.values }}"}
        """,
    )
    async with flows.served():
        record = await asking(flows, {"api_key": "k-0123456789"})
        assert record["approvals"][0]["fields"]["key"]["default"] == "[redacted]"
        await flows.client.approve(record["id"], by="ann")
        await output_of(flows, record["id"])
    assert service.calls("/use")[0].json == {"key": "k-0123456789"}
