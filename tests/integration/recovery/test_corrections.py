"""`--input`, `--skip` and `--output`: what they run again, what they leave, and what they refuse."""

import pytest

from catchflow import StepError
from catchflow.client import RepeatsWritesError
from tests.support.flows import letters_of, steps_of
from tests.support.service import Reply, paths

ORDER = """
inputs: {id: {type: integer}, to: {type: string}, total: {type: number, default: 1}}
steps:
  - {id: parts, set: {id: "{{ input.id }}", to: "{{ input.to }}"}}
  - {id: contact, http: {url: "$URL/contacts/{{ parts.to }}"}}
  - {id: charge, http: {method: POST, url: $URL/charge, json: ["{{ parts.id }}", "{{ input.total }}"]}}
  - {id: mail, http: {method: POST, url: $URL/mail, json: ["{{ contact.body.path }}", "{{ charge.body.id }}"]}}
"""
ROWS = """
steps:
  - id: rows
    for_each: "{{ input.rows }}"
    on_item_error: %s
    steps:
      - {id: open, http: {method: POST, url: "$URL/open/{{ index }}"}}
      - {id: send, http: {method: POST, url: "$URL/send/{{ item }}"}}
    output: "{{ send.status | default(null) }}"
"""


async def refusal(flows, record, **corrections):
    with pytest.raises(StepError) as caught:
        await flows.resume(record, **corrections)
    return {found["field"]: found["message"] for found in caught.value.error["body"]}


async def test_a_changed_field_reruns_only_what_used_it_and_is_recorded(flows, service):
    service.on("/charge", {"id": 9})
    service.on("/mail", 400, 200)
    failed = await flows.run(ORDER, {"id": 1, "to": "typo"})
    record = await flows.resume(failed, input={"to": "ann"}, by="bo", comment="Wrong address")
    assert paths(service) == ["/contacts/typo", "/charge", "/mail", "/contacts/ann", "/mail"]
    assert service.requests[-1].json == ["/contacts/ann", 9]
    assert (record["status"], record["input"]) == ("completed", {"id": 1, "to": "ann", "total": 1})
    (repair,) = record["repairs"]
    assert (repair["by"], repair["comment"], repair["input"]) == ("bo", "Wrong address", ["input.to"])
    assert repair["at"] == record["started_at"]


async def test_a_finished_write_that_used_the_old_value_needs_consent(flows, service):
    service.on("/charge", {"id": 9})
    service.on("/mail", 400, 200)
    failed = await flows.run(ORDER, {"id": 1, "to": "ann"})
    with pytest.raises(RepeatsWritesError) as caught:
        await flows.resume(failed, input={"total": 2})
    assert caught.value.repeated == ["charge"]
    await flows.resume(failed, input={"total": 2}, repeat_writes=True)
    assert paths(service)[3:] == ["/charge", "/mail"]
    assert [request.json for request in service.calls("/charge")] == [[1, 1], [1, 2]]


async def test_bad_corrections_name_their_field_and_start_nothing(flows, service):
    service.on("/charge", 400, {"id": 9})
    failed = await flows.run(ORDER, {"id": 1, "to": "ann"})
    assert "id" in await refusal(flows, failed, input={"id": "x"})
    assert "did you mean 'total'" in (await refusal(flows, failed, input={"totl": 2}))["totl"]
    assert "did you mean 'charge'" in (await refusal(flows, failed, skip="chrage"))["skip chrage"]
    assert (
        "mail would fail" in (await refusal(flows, failed, outputs={"charge": {"id": 9}}))["charge.body.id"]
    )
    assert "charge.body.id" in await refusal(flows, failed, skip="charge")
    assert "output mail" in await refusal(flows, failed, skip="mail", outputs={"mail": 1})
    assert "output mail" in await refusal(flows, failed, outputs={"mail": {1, object()}})
    assert (await flows.client.record(failed["id"]))["resumed_by"] is None
    record = await flows.resume(failed, skip=["charge", "mail"])
    assert (record["status"], record["output"], len(service.requests)) == ("completed", None, 2)
    assert steps_of(record)["charge"]["status"] == "skipped"


async def test_a_masked_credential_is_kept_and_no_refusal_shows_it(flows, service):
    service.on("/send", 400, 200)
    send = "{http: {method: POST, url: $URL/send, json: ['{{ input.password }}', '{{ input[input.pick] | int }}']}}"
    failed = await flows.run(f"steps: [{send}]", {"password": "hunter2hunter2", "n": 1, "pick": "n"})
    (message,) = (await refusal(flows, failed, input={"pick": "password"})).values()
    assert "would fail" in message and "hunter2" not in message
    await flows.resume(failed, input=failed["input"] | {"n": 2})
    assert service.requests[-1].json == ["hunter2hunter2", 2]


async def test_a_run_that_refused_its_input_takes_a_corrected_one(flows, service):
    service.on("/charge", {"id": 9})
    refused = await flows.run(ORDER, {"to": "ann"})
    assert (await flows.resume(refused, input={"id": 4}))["status"] == "completed"


async def test_an_output_says_that_a_write_in_doubt_went_through(flows, service):
    service.on("/charge", Reply(drop=True))
    service.on("/mail", 400, 200)
    failed = await flows.run(ORDER, {"id": 1, "to": "ann"})
    assert failed["error"]["outcome_unknown"]
    again = await flows.resume(failed, outputs={"charge": {"body": {"id": 7}}})
    assert not again["error"]["outcome_unknown"]
    assert "has finished" in (await refusal(flows, again, skip="charge"))["skip charge"]
    record = await flows.resume(again)
    assert paths(service) == ["/contacts/ann", "/charge", "/mail", "/mail"]
    assert (service.requests[-1].json[1], steps_of(record)["charge"]["given"]) == (7, "output")


async def test_a_given_write_is_compensated_and_a_skipped_one_is_not(flows, service):
    service.on("/a", 400)
    failed = await flows.run(
        """
        steps:
          - {id: a, http: {method: POST, url: $URL/a}, compensate: [{http: {method: POST, url: "$URL/undo/{{ a.body }}"}}]}
          - {id: b, http: {method: POST, url: $URL/b}, compensate: [{http: {method: POST, url: $URL/undo/b}}]}
          - fail: later
        """
    )
    again = await flows.resume(failed, outputs={"a": {"body": 5}}, skip="b")
    assert paths(service) == ["/a", "/undo/5"]
    service.on("/a", 200)
    await flows.resume(again, skip="fail-1")
    assert paths(service)[2:] == ["/a"]


async def test_a_choice_that_flips_lists_the_writes_that_it_leaves_behind(flows, service):
    service.on("/last", 400, 400, 200)
    failed = await flows.run(
        """
        steps:
          - if: "{{ input.total > 100 }}"
            then: [{id: big, http: {method: POST, url: $URL/big}}]
            else: [{id: small, http: {method: POST, url: $URL/small}}]
          - {id: last, http: {method: POST, url: $URL/last}}
        """,
        {"total": 150},
    )
    again = await flows.resume(failed, input={"total": 160})
    with pytest.raises(RepeatsWritesError, match=r"leave finished writes behind \(big\)"):
        await flows.resume(again, input={"total": 15})
    await flows.resume(again, input={"total": 15}, repeat_writes=True)
    assert paths(service) == ["/big", "/last", "/last", "/small", "/last"]


async def test_correcting_one_row_leaves_the_other_items_and_its_own_finished_steps(flows, service):
    service.on("/send/bad", 400)
    failed = await flows.run(ROWS % "stop", {"rows": ["a", "bad", "c"]})
    with pytest.raises(RepeatsWritesError) as caught:
        await flows.resume(failed, input={"rows": ["x", "b", "c"]})
    assert caught.value.repeated == ["rows[0]/open", "rows[0]/send"]
    record = await flows.resume(failed, input={"rows": ["a", "b", "c"]})
    assert paths(service)[4:] == ["/send/b", "/open/2", "/send/c"]
    assert record["output"]["successful"] == 3


@pytest.mark.parametrize(
    ("name", "results"),
    [("send", [200, None, 200]), ("rows[1]/send", [200, None, 200]), ("rows[*]/send", [200, None, None])],
)
async def test_a_skip_in_a_loop_is_for_the_failed_item_unless_it_names_all(flows, service, name, results):
    service.on("/send/bad", 400)
    failed = await flows.run(ROWS % "stop", {"rows": ["a", "bad", "c"]})
    assert (await flows.resume(failed, skip=name))["output"]["results"] == results
    assert len(set(paths(service))) == len(service.requests)


async def test_an_output_is_for_one_item_of_several_that_failed(flows, service):
    service.on("/send/bad", 400)
    ended = await flows.run(ROWS % "continue", {"rows": ["bad", "b", "bad"]})
    assert "rows[0]/send, rows[2]/send" in (await refusal(flows, ended, outputs={"send": 1}))["output send"]
    assert "3 items" in (await refusal(flows, ended, skip="rows[3]/send"))["skip rows[3]/send"]
    assert "has completed" in (await refusal(flows, ended, skip="rows[1]/send"))["skip rows[1]/send"]
    record = await flows.resume(ended, outputs={"rows[2]/send": {"status": 201}})
    assert (record["output"]["results"], len(service.requests)) == ([None, 200, 201], 6)


async def test_corrections_reach_into_subflows_in_loops_and_those_not_yet_begun(flows, service):
    service.on("/send/*", 400)
    flows.write(
        "child",
        """
        steps:
          - {id: open, http: {method: POST, url: "$URL/open/{{ input.n }}"}}
          - {id: send, http: {method: POST, url: "$URL/send/{{ input.to }}"}}
        """,
    )
    first = await flows.run(
        """
        steps:
          - id: rows
            for_each: [0, 1, 2]
            steps: [{id: sub, flow: {name: child, input: {n: "{{ item }}", to: "{{ input.to }}"}}}]
        """,
        {"to": "x"},
    )
    second = await flows.resume(first, input={"to": "y"})
    third = await flows.resume(second, outputs={"send": "by hand"})
    assert third["repairs"][0]["outputs"] == ["rows[0]/sub/send"]
    record = await flows.resume(third, skip="rows[*]/sub/send")
    assert record["output"]["results"] == ["by hand", None, None]
    assert paths(service) == ["/open/0", "/send/x", "/send/y", "/open/1", "/send/y", "/open/2"]
    assert len({request.key for request in service.calls("/open/*")}) == 3


async def test_a_repeat_goes_on_in_its_round_with_a_given_output_or_a_higher_max(flows, service):
    service.on("/page/1", 404)
    failed = await flows.run(
        """
        steps:
          - id: pages
            repeat: {until: "{{ index == 3 }}", max: "{{ input.most }}"}
            steps: [{id: page, http: {method: POST, url: "$URL/page/{{ index }}"}}]
            output: "{{ page.status }}"
        """,
        {"most": 3},
    )
    assert "has finished" in (await refusal(flows, failed, skip="pages[0]/page"))["skip pages[0]/page"]
    again = await flows.resume(failed, outputs={"page": {"status": 204}})
    assert again["error"]["code"] == "repeat_limit"
    record = await flows.resume(again, input={"most": 9})
    assert (record["output"]["results"], len(service.requests)) == ([200, 204, 200, 200], 4)


async def test_a_skip_holds_when_its_group_starts_over(flows, service):
    service.on("/gone", 404)
    service.on("/flaky", 409, 200)
    failed = await flows.run(
        """
        steps:
          - id: both
            retry: {max_attempts: 2, delays: [1ms], on: [conflict]}
            steps: [{id: gone, http: {url: $URL/gone}}, {http: {url: $URL/flaky}}]
        """
    )
    assert (await flows.resume(failed, skip="both/gone"))["status"] == "completed"
    assert paths(service) == ["/gone", "/flaky", "/flaky"]


async def test_an_output_replaces_a_fallback_and_what_was_made_from_it(flows, service):
    service.on("/rate", 404)
    ended = await flows.run(
        """
        steps:
          - {id: rate, http: {url: $URL/rate}, on_error: {fallback: {body: 1}}}
          - {id: quote, http: {url: "$URL/quote/{{ rate.body }}"}}
          - {id: other, http: {method: POST, url: $URL/other}}
        """
    )
    assert (await flows.resume(ended, outputs={"rate": {"body": 2}}))["status"] == "completed"
    assert paths(service) == ["/rate", "/quote/1", "/other", "/quote/2"]


async def test_a_dead_letter_takes_a_step_a_skip_or_an_output(flows, service):
    service.on("/send/bad", 400)
    ended = await flows.run(ROWS % "dead_letter", {"rows": ["bad", "bad"]})
    one, two = sorted(await letters_of(flows, ended))
    assert "dlq replay" in (await refusal(flows, ended, skip="rows[0]/send"))["skip rows[0]/send"]
    assert "--item" in (await refusal(flows, ended, input={"rows": ["a", "bad"]}))["rows[0]"]
    with pytest.raises(RepeatsWritesError) as caught:
        await flows.client.replay(one, step="open")
    assert caught.value.repeated == ["rows[0]/open"]
    await flows.client.replay(one, step="open", skip="send", repeat_writes=True)
    record = await flows.client.replay(two, outputs={"rows[1]/send": {"status": 201}}, by="bo")
    assert (record["status"], record["repairs"][0]["by"], paths(service)[4:]) == (
        "completed",
        "bo",
        ["/open/0"],
    )
