"""What happens inside loops is counted in the record, and all of it can be listed."""

from tests.support.flows import ended, steps_of, unique
from tests.support.server import in_process
from tests.support.service import Reply
from tests.support.waiting import until


def listed(page):
    return [(each["path"], each["outcome"], each["item"]) for each in page["items"]]


def causes(step):
    return [(cause["step"], cause["code"], cause["outcome"], cause["count"]) for cause in step["causes"]]


async def test_every_failed_item_is_within_reach_in_order_with_its_answer(flows, service):
    def answer(request):
        number = int(request.path[1:])
        return Reply(
            404 if number % 3 else 422, {"why": number, "password": "hunter2"}, delay=0.2 * (number == 0)
        )

    service.on("/*", answer)
    flows.write(
        "main",
        """
        steps:
          - id: each
            for_each: "{{ input }}"
            concurrency: 10
            on_item_error: continue
            steps: [{id: get, http: {url: "$URL/{{ item.n }}"}}]
        """,
    )
    async with in_process(flows) as http:
        record = await ended(flows, input=[{"n": n, "token": "t0ken-of-an-item"} for n in range(150)])
        answer = await http.get(f"/api/runs/{record['id']}/items?status=422&skip=48")
    loop = steps_of(record)["each"]
    indexes = [failure["index"] for failure in loop["failures"]]
    assert (len(indexes), indexes) == (100, sorted(indexes))
    assert causes(loop) == [("get", "not_found", "failed", 100), ("get", "bad_request", "failed", 50)]
    found = (await flows.client.items(record["id"]))["items"]
    assert [(each["item"]["n"], each["error"]["body"]["why"]) for each in found] == [
        (n, n) for n in range(150)
    ]
    assert "hunter2" not in str(found) and "t0ken" not in str(found)
    assert (answer.json()["total"], [each["index"] for each in answer.json()["items"]]) == (50, [144, 147])
    assert '"why":149' in flows.command("items", record["id"], "--code", "not_found", "--limit", 0).stdout


async def test_errors_handled_in_items_and_inner_loops_are_counted_listed_and_found(flows, service):
    service.on("/gone", 404)
    service.on("/bad", 422)
    flows.write(
        name := unique(),
        """
        steps:
          - id: orders
            for_each: [[fine, fine], [gone, bad, fine, bad]]
            steps:
              - {id: look, http: {url: "$URL/{{ item[0] }}"}, on_error: continue}
              - id: lines
                for_each: "{{ item[1:] }}"
                as: line
                on_item_error: continue
                steps: [{id: send, http: {url: "$URL/{{ line }}"}}]
          - id: poll
            repeat: {until: "{{ index == 1 }}"}
            steps: [{id: ask, http: {url: $URL/gone}, on_error: continue}]
        """,
    )
    async with flows.served():
        record = await ended(flows, name)
    orders, poll = record["steps"]
    assert orders["progress"] == {"total": 2, "done": 2, "failed": 0, "reused": 0, "with_errors": 1}
    assert causes(orders) == [("send", "bad_request", "handled", 2), ("look", "not_found", "handled", 1)]
    assert causes(poll) == [("ask", "not_found", "handled", 2)]
    assert orders["inner"]["look"] == {"completed": 1, "failed": 1, "rule 1": 1, "continued": 1}
    assert listed(await flows.client.items(record["id"])) == [
        ("orders[1]/look", "handled", ["gone", "bad", "fine", "bad"]),
        ("orders[1]/lines[0]/send", "handled", "bad"),
        ("orders[1]/lines[2]/send", "handled", "bad"),
        ("poll[0]/ask", "handled", None),
        ("poll[1]/ask", "handled", None),
    ]
    assert "orders[1]/lines[2]/send" in [line["path"] for line in await flows.client.logs(record["id"])]

    async def found(**wanted):
        return [(run["step"], run["code"]) for run in (await flows.client.runs(flow=name, **wanted))["runs"]]

    async def is_listed():
        return await found(status="completed_with_errors")

    assert await until(is_listed) == [("look", "not_found")]
    assert await found(code="bad_request") == await found(step="send") == [("send", "bad_request")]
    assert await found(code="bad_request", step="look") == await found(code="timeout") == []


async def test_an_error_that_leaves_an_inner_loop_or_a_subflow_is_listed_once(flows):
    flows.write(
        "inner",
        "steps: [{id: refuse, fail: {code: refused}, on_error: {when: '{{ input.pass }}', then: continue}}]",
    )
    flows.write(
        "main",
        """
        steps:
          - id: outer
            for_each: [[true], [false]]
            on_item_error: continue
            steps:
              - {id: each, for_each: "{{ item }}", as: one, steps: [{id: call, flow: {name: inner, input: {pass: "{{ one }}"}}}]}
        """,
    )
    async with flows.served():
        record = await ended(flows)
    found = await flows.client.items(record["id"])
    assert listed(found) == [
        ("outer[0]/each[0]/call", "handled", True),
        ("outer[1]/each[0]/call", "failed", False),
    ]
    children = [await flows.client.record(each["child"]) for each in found["items"]]
    assert [child["status"] for child in children] == ["completed_with_errors", "failed"]
    assert causes(record["steps"][0]) == [("refuse", "refused", "failed", 1)]


async def test_compensation_and_decisions_inside_a_loop_are_kept(flows, service):
    service.on("/release/b", 422)
    flows.write(
        "main",
        """
        steps:
          - id: each
            for_each: [a, b, c]
            steps:
              - id: reserve
                http: {method: POST, url: "$URL/reserve/{{ item }}"}
                compensate: [{id: release, http: {method: POST, url: "$URL/release/{{ item }}"}}]
              - {id: ok, approval: "Ship {{ item }}?"}
        """,
    )
    async with flows.served():
        run_id = await flows.start()
        for index, decide in enumerate((flows.client.approve, flows.client.approve, flows.client.reject)):

            async def is_asked(step=f"each[{index}]/ok"):
                return step in [asked["step"] for asked in (await flows.client.record(run_id))["approvals"]]

            await until(is_asked)
            await decide(run_id, by=f"user{index}", comment=f"reason {index}")
        record = await flows.client.wait(run_id)
    assert [(d["step"], d["message"], d["approved"], d["by"], d["comment"]) for d in record["decisions"]] == [
        ("each[0]/ok", "Ship a?", True, "user0", "reason 0"),
        ("each[1]/ok", "Ship b?", True, "user1", "reason 1"),
        ("each[2]/ok", "Ship c?", False, "user2", "reason 2"),
    ]
    found = await flows.client.items(run_id, step="reserve")
    assert listed(found) == [
        ("each[0]/reserve", "compensated", "a"),
        ("each[1]/reserve", "not_compensated", "b"),
        ("each[2]/reserve", "compensated", "c"),
    ]
    assert found["items"][1]["error"]["status"] == 422
    shown = flows.command("show", run_id).stdout
    assert "each[1]/ok: Approved by user1: reason 1" in shown and "Compensated reserve 2 times." in shown


async def test_causes_past_the_twentieth_are_counted_together(flows):
    record = await flows.run(
        """
        steps:
          - {id: each, for_each: "{{ range(30) | list }}", on_item_error: continue, steps: [{fail: {code: "e{{ item }}"}}]}
        """
    )
    counts = {cause["code"]: cause["count"] for cause in record["steps"][0]["causes"]}
    assert (len(counts), counts[None]) == (21, 10)
