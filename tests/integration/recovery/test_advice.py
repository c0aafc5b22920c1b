"""A record's advice names commands that work."""

import pytest

from tests.support.flows import letters_of
from tests.support.service import Reply, paths

CHARGE = "{id: charge, http: {method: POST, url: $URL/charge}}"
RATE = "{id: rate, http: {url: $URL/rate}, on_error: %s}"


def options_of(advised):
    """What follows the id in each command."""
    words = 4 if "kind" in advised else 3
    return [" ".join(advice["command"].split()[words:]) for advice in advised.get("advice", ())]


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (f"{CHARGE}, {{set: '{{{{ charge.body.id }}}}'}}", ["--output charge=JSON", "--step charge", ""]),
        ("{id: order, http: {url: $URL/order}}, {set: '{{ order.body.id }}'}", [""]),
        ("{set: '{{ input.id }}'}", ["--input JSON", ""]),
        ("{id: lost, http: {method: POST, url: $URL/lost}}", ["--output lost=JSON", "--yes"]),
        ("{http: {method: POST, url: $URL/refused, json: '{{ input }}'}}", ["", "--input JSON"]),
        ("{http: {method: POST, url: $URL/refused}}", [""]),
        (RATE % "{then: continue}", ["--step rate"]),
        (RATE % "{fallback: 1}", []),
        (RATE % "{fallback: null}", []),
        (RATE % "{fallback: 1}" + ", {fail: Unrelated}", [""]),
        (
            RATE % "{then: continue}" + ", {if: '{{ rate_error }}', then: [{fail: No rate}]}",
            ["--step rate", ""],
        ),
    ],
)
async def test_the_advice_fits_the_cause(flows, service, steps, options):
    service.on("/rate", 404)
    service.on("/refused", 422)
    service.on("/lost", Reply(drop=True))
    assert options_of(await flows.run(f"steps: [{steps}]")) == options


async def test_a_dead_letter_that_lacks_a_field_of_a_write_is_told_how_to_go_on(flows):
    steps = f"[{CHARGE}, {{set: '{{{{ charge.body.id }}}}'}}]"
    ended = await flows.run(f"steps: [{{for_each: [1], on_item_error: dead_letter, steps: {steps}}}]")
    (letter,) = await letters_of(flows, ended)
    assert options_of(await flows.client.dead_letter(letter))[0] == "--output charge=JSON"
    assert (await flows.client.replay(letter, outputs={"charge": {"body": {"id": 1}}}))[
        "status"
    ] == "completed"


async def test_half_a_compensation_in_a_subflow_has_a_way_on_under_a_new_key(flows, service):
    service.on("/undo/2", 400)
    service.on("/last", 400, 200)
    flows.write(
        "child",
        """
        steps:
          - id: room
            http: {method: POST, url: $URL/room}
            compensate: [{http: {method: POST, url: $URL/undo/1}}, {http: {method: POST, url: $URL/undo/2}}]
          - {http: {method: POST, url: $URL/last}}
        """,
    )
    failed = await flows.run("steps: [{id: sub, flow: child}]")
    assert options_of(failed) == ["--step room"]
    assert (await flows.resume(failed, step="room", repeat_writes=True))["status"] == "completed"
    assert paths(service)[4:] == ["/room", "/last"]
    assert len({request.key for request in service.calls("/room")}) == 2
