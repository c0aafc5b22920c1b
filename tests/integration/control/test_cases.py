"""`switch` and `return`."""

import pytest

from tests.support.flows import steps_of
from tests.support.service import paths

ROUTE = """
    steps:
      - id: route
        switch:
          - {when: "{{ input.score > 9 }}", steps: [{id: high, set: high}]}
          - {when: "{{ input.other > 5 }}", steps: [{set: middle}]}
          %s
    output: "{{ [route, high] }}"
"""


@pytest.mark.parametrize(
    "input, otherwise, output",
    [
        ({"score": 10}, "", ["high", "high"]),
        ({"score": 1, "other": 6}, "", ["middle", None]),
        ({"score": 1, "other": 1}, "", [None, None]),
        ({"score": 1, "other": 1}, "- {steps: [{set: low}]}", ["low", None]),
    ],
)
async def test_the_first_case_that_holds_is_taken_and_no_later_one_is_evaluated(
    flows, input, otherwise, output
):
    assert (await flows.run(ROUTE % otherwise, input))["output"] == output


async def test_a_return_completes_the_run_from_any_depth_and_only_finally_follows(flows, service):
    record = await flows.run(
        """
        steps:
          - {id: a, http: {method: POST, url: $URL/a}, compensate: [{http: {method: POST, url: $URL/undo}}]}
          - id: all
            retry: standard
            steps:
              - switch: [{steps: [{if: true, then: [{return: {status: "{{ a.status }}"}}]}]}]
              - {id: b, http: {url: $URL/b}}
          - {id: c, http: {url: $URL/c}}
        finally: [{http: {url: "$URL/{{ run.status }}"}}]
        output: "{{ c.body }}"
        """
    )
    assert (record["status"], record["output"]) == ("completed", {"status": 200})
    assert paths(service) == ["/a", "/completed"]
    assert [steps_of(record)[id]["status"] for id in ("all", "b", "c")] == ["completed", "skipped", "skipped"]


async def test_a_return_ends_a_subflow_and_not_its_caller(flows):
    flows.write("inner", "steps: [{return: '{{ input.n }}'}, {fail: never}]")
    flows.write("empty", "steps: [{set: 1}, {return: }]")
    record = await flows.run(
        """
        steps:
          - {id: all, for_each: [1, 2], steps: [{flow: {name: inner, input: {n: "{{ item }}"}}}]}
          - {id: nothing, flow: empty}
          - set: "{{ all.results + [nothing] }}"
        """
    )
    assert record["output"] == [1, 2, None]


async def test_a_rule_may_return_which_passes_over_its_error(flows, service):
    service.on("/order", 404)
    record = await flows.run(
        """
        steps:
          - {id: order, http: {url: $URL/order}, on_error: {steps: [{return: "{{ error.code }}"}]}}
          - fail: never
        """
    )
    assert (record["status"], record["output"]) == ("completed_with_errors", "not_found")
    assert steps_of(record)["order"]["continued"]


async def test_a_run_whose_finally_failed_after_a_return_is_resumed_to_the_same_output(flows, service):
    service.on("/tidy", 422, 200)
    failed = await flows.run(
        """
        steps: [{id: a, http: {method: POST, url: $URL/a}}, {return: "{{ a.body }}"}, {fail: never}]
        finally: [{http: {url: $URL/tidy}}]
        """
    )
    assert (await flows.resume(failed))["output"] == {"path": "/a"}
    assert paths(service) == ["/a", "/tidy", "/tidy"]
