"""Finished steps are undone when a run fails, and done anew when it is resumed."""

import pytest

from tests.support.service import paths

BOOKING = """
steps:
  - id: room
    http: {method: POST, url: $URL/room}
    compensate: [{id: free, http: {method: DELETE, url: "$URL/room/{{ room.body.id }}"}, retry: {delays: 1ms}}]
  - {id: details, http: {url: "$URL/details/{{ room.body.id }}"}}
  - {id: note, http: {method: POST, url: $URL/note}}
  - id: car
    http: {method: POST, url: $URL/car}
    compensate: [{http: {method: POST, url: $URL/car/undo, json: "{{ error.step }}"}}]
  - {id: pay, http: {method: POST, url: $URL/pay}, compensate: [{http: {url: $URL/never}}]}
"""


async def test_compensation_runs_in_reverse_and_a_resume_redoes_it_under_new_keys(flows, service):
    service.on("/room", {"id": 1}, {"id": 2})
    service.on("/room/1", 503, 200)
    service.on("/pay", 402, 200)
    record = await flows.run(BOOKING)
    assert (
        paths(service)[5:] == ["/car/undo", "/room/1", "/room/1"]
        and service.calls("/car/undo")[0].json == "pay"
    )
    assert (await flows.resume(record))["status"] == "completed"
    assert paths(service)[8:] == ["/room", "/details/2", "/car", "/pay"]
    assert [len({request.key for request in service.calls(path)}) for path in ("/room", "/pay")] == [2, 2]


async def test_a_failed_compensation_is_in_the_record_and_the_alert_and_its_step_is_not_redone(
    flows, service
):
    service.on("/room", {"id": 1})
    service.on("/car/undo", 400)
    service.on("/pay", 402, 200)
    flows.alert_to_service()
    record = await flows.run(BOOKING)
    assert record["error"]["step"] == "pay" and service.calls("/room/1")
    assert record["cleanup_errors"] == flows.alerts[0]["flow_run"]["cleanup_errors"]
    assert record["cleanup_errors"][0]["path"].startswith("car/compensate/")
    await flows.resume(record)
    assert [len(service.calls(path)) for path in ("/room", "/car")] == [2, 1]


@pytest.mark.parametrize("count", [3, 40])
async def test_a_loops_items_are_compensated_last_first_and_redone(flows, service, count):
    service.on("/end", 400, 200)
    record = await flows.run(
        f"""
        steps:
          - for_each: "{{{{ range({count}) }}}}"
            steps:
              - http: {{method: POST, url: "$URL/do/{{{{ item }}}}"}}
                compensate: [{{http: {{method: POST, url: "$URL/undo/{{{{ item }}}}"}}}}]
          - http: {{method: POST, url: $URL/end}}
        """
    )
    await flows.resume(record)
    done = [*(f"/do/{n}" for n in range(count)), "/end"]
    assert paths(service) == [*done, *(f"/undo/{n}" for n in reversed(range(count))), *done]
    assert len({request.key for request in service.calls("/do/*")}) == 2 * count


@pytest.mark.parametrize("block", ["if: true, then", "for_each: [1], steps"])
async def test_a_resume_redoes_what_was_undone_inside_a_step_that_was_continued_past(flows, service, block):
    service.on("/missing", 404)
    service.on("/last", 400, 200)
    inner = "{http: {method: POST, url: $URL/book}, compensate: [{http: {method: POST, url: $URL/undo}}]}, {http: {url: $URL/missing}}"
    record = await flows.run(
        f"steps: [{{{block}: [{inner}], on_error: continue}}, {{http: {{method: POST, url: $URL/last}}}}]"
    )
    assert (await flows.resume(record))["status"] == "completed_with_errors"
    sent = [request.path for request in service.requests]
    assert sent == ["/book", "/missing", "/last", "/undo", "/book", "/missing", "/last"]
