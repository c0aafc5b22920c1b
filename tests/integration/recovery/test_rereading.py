"""A plain resume makes a read again if its answer led to the failure, and no write has used that answer."""

import pytest

from tests.support.flows import letters_of
from tests.support.service import paths

READS = """
steps:
  - {id: other, http: {url: $URL/other}}
  - {id: order, http: {url: $URL/order}}
  - {id: hello, http: {method: POST, url: $URL/hello, json: "{{ other.body }}"}}
  - %s
"""
SEND = "{id: send, http: {method: POST, url: $URL/send, json: ['{{ other.body }}', '{{ order.body.to }}']}}"


@pytest.mark.parametrize(
    "last",
    [
        SEND,
        "{validate: {value: '{{ order.body }}', schema: {required: [to]}}}",
        "{steps: [{id: a, set: {o: '{{ order.body }}', x: '{{ other }}'}}, {set: '{{ a.o.to }}'}]}",
        "{if: '{{ order.body is empty }}', then: [{fail: Not ready}]}",
        "{for_each: ['{{ order.body }}'], steps: [{set: '{{ item.to }}'}]}",
        "{flow: {name: child, input: {order: '{{ order.body }}', other: '{{ other }}'}}}",
        "{set: 1}\noutput: '{{ order.body.to }}'",
    ],
)
async def test_only_the_read_at_fault_is_made_again(flows, service, last):
    service.on("/order", {}, {"to": "ann"})
    flows.write("child", "steps: [{set: '{{ input.order.to }}'}]")
    record = await flows.resume(await flows.run(READS % last))
    assert record["status"] == "completed"
    assert [path for path in paths(service) if path != "/send"] == ["/other", "/order", "/hello", "/order"]


async def test_a_read_inside_a_finished_subflow_is_made_again(flows, service):
    service.on("/order", {}, {"to": "ann"})
    flows.write("child", READS % "{set: '{{ order.body }}'}")
    failed = await flows.run("steps: [{id: sub, flow: child}, {set: '{{ sub.to }}'}]")
    assert (await flows.resume(failed))["output"] == "ann"
    assert paths(service) == ["/other", "/order", "/hello", "/order"]


async def test_a_read_whose_answer_a_write_has_used_is_not_made_again(flows, service):
    service.on("/order", {"id": 1}, {"id": 2, "to": "ann"})
    failed = await flows.run((READS % SEND).replace('"{{ other.body }}"', '"{{ order.body.id }}"'))
    again = await flows.resume(failed)
    assert (again["status"], len(service.requests)) == ("failed", 3)
    record = await flows.resume(again, outputs={"order": {"body": {"id": 1, "to": "bo"}}})
    assert (record["status"], paths(service)[3:]) == ("completed", ["/send"])


async def test_a_step_that_has_been_edited_gets_the_recorded_answer(flows, service):
    service.on("/order", {"mail": "ann"})
    failed = await flows.run(READS % SEND)
    await flows.resume(failed, READS % SEND.replace(".to", ".mail"))
    assert paths(service)[3:] == ["/send"]


ITEMS = """
steps:
  - id: rows
    for_each: [0, 1]
    on_item_error: %s
    steps:
      - {id: open, http: {method: POST, url: "$URL/open/{{ item }}"}}
      - {id: row, http: {url: "$URL/row/{{ item }}"}}
      - {set: "{{ row.body.path }}"}
"""


@pytest.mark.parametrize("how", ["stop", "continue", "dead_letter"])
async def test_a_failed_item_makes_its_own_read_again(flows, service, how):
    service.on("/row/1", {}, {"path": 1})
    ended = await flows.run(ITEMS % how)
    if how == "dead_letter":
        record = await flows.client.replay(*await letters_of(flows, ended))
    else:
        record = await flows.resume(ended, step="rows" if how == "continue" else None)
    assert (record["status"], paths(service)[4:]) == ("completed", ["/row/1"])
