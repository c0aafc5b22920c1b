"""Correcting, discarding and replaying dead letters, and holders that Temporal cuts off."""

import asyncio
import threading
from unittest.mock import AsyncMock

import pytest
from temporalio.client import WorkflowExecutionStatus

from catchflow import CatchflowError
from catchflow.client import BeingReplayedError, NotFoundError, RepeatsWritesError
from catchflow.client.recovery import dead_letters, replays
from catchflow.client.recovery.targets import targets
from catchflow.client.runs.starts import start_once
from catchflow.engine.start import Replay, Start
from catchflow.history.holders import restore_holders
from catchflow.language.errors import invalid_input
from tests.support.flows import ended, letters_of, unique
from tests.support.server import in_process
from tests.support.service import Reply, paths
from tests.support.waiting import until

ORDER = """
steps:
  - id: each
    for_each: [{customer: 999, sku: a}]
    on_item_error: dead_letter
    steps:
      - {id: reserve, http: {method: POST, url: "$URL/reserve/{{ item.sku }}"}}
      - {id: customer, http: {url: "$URL/customers/{{ item.customer }}"}}
      - {id: account, set: "{{ customer.body.path }}"}
      - %s
      - {id: bill, http: {method: POST, url: $URL/bill, json: "{{ account }}"}}
"""
SEND = """
steps:
  - id: each
    for_each: "{{ input.ids }}"
    on_item_error: dead_letter
    steps: [{id: send, http: {method: POST, url: "$URL/send/{{ item }}"}, timeout: 2m}]
"""
CORRECTED = {"customer": 123, "sku": "a"}


async def prepared(found, *letters):
    (held,) = await dead_letters.by_id(found.cluster.temporal, letters)
    return await replays.prepare(found, held, [])


async def test_a_correction_redoes_only_what_used_the_changed_part(flows, service):
    service.on("/bill", 422, 200)
    (letter,) = await letters_of(flows, await flows.run(ORDER % "{log: x}"))
    assert (await flows.client.replay(letter, item=CORRECTED))["status"] == "completed"
    assert paths(service) == ["/reserve/a", "/customers/999", "/bill", "/customers/123", "/bill"]
    assert service.requests[-1].json == "/customers/123"


NOTE = '{id: note, http: {method: POST, url: $URL/note, json: "{{ %s }}"}}'


@pytest.mark.parametrize(
    "step",
    [
        NOTE % "account",
        f"{{id: inner, for_each: [1], as: n, steps: [{NOTE % 'account'}]}}",
        f"{{id: inner, for_each: ['{{{{ account }}}}'], steps: [{NOTE % 'item'}]}}",
        f"{{parallel: {{a: [{NOTE % 'account'}, {{fail: x}}], b: [{{log: x}}]}}, on_error: continue}}",
        "{flow: {name: noting, input: {account: '{{ account }}'}}}",
    ],
)
async def test_a_finished_write_that_used_the_old_item_needs_consent(flows, service, step):
    service.on("/bill", 422, 200)
    flows.write("noting", f"steps: [{NOTE % 'input.account'}]")
    (letter,) = await letters_of(flows, await flows.run(ORDER % step))
    with pytest.raises(RepeatsWritesError) as refused:
        await flows.client.replay(letter, item=CORRECTED)
    assert (len(refused.value.repeated), len(service.requests)) == (1, 4)
    await flows.client.replay(letter, item=CORRECTED, repeat_writes=True)
    assert [request.json for request in service.calls("/note")] == ["/customers/999", "/customers/123"]
    assert len(service.calls("/reserve/a")) == 1


async def test_a_lookup_that_was_continued_past_is_tried_with_the_corrected_item(flows, service):
    service.on("/bill", 422, 200)
    service.on("/customers/999", 404)
    fallback = '{{ item.customer }}"}, on_error: [{fallback: {body: {path: nobody}}}]}'
    flow = (ORDER % "{log: x}").replace('{{ item.customer }}"}}', fallback)
    (letter,) = await letters_of(flows, await flows.run(flow))
    await flows.client.replay(letter, item=CORRECTED)
    assert [request.json for request in service.calls("/bill")] == ["nobody", "/customers/123"]


async def test_a_letter_whose_replay_waits_for_a_lane_is_not_discarded(flows, service):
    service.on("/send/*", 422)
    flows.write("main", SEND)
    async with in_process(flows) as http, targets(flows.client.cluster) as found:
        a, b, c = await letters_of(flows, await ended(flows, input={"ids": list("abc")}))
        service.on("/send/*", Reply(gate=(gate := threading.Event())))
        run = await (await prepared(found, a, b)).start()
        await until(lambda: service.in_flight)
        with pytest.raises(BeingReplayedError, match=run):
            await flows.client.discard(b)
        assert (await http.delete(f"/api/dead-letters/{b}")).json()["error"]["code"] == "being_replayed"
        await flows.client.discard(c)
        gate.set()
        await flows.client.wait(run)
    assert paths(service)[3:] == ["/send/a", "/send/b"]


async def test_a_letter_that_is_discarded_before_its_replay_starts_is_not_sent(flows, service):
    service.on("/send/*", 422, 422, 200)
    a, b = await letters_of(flows, await flows.run(SEND, {"ids": ["a", "b"]}))
    async with targets(flows.client.cluster) as found:
        replaying = await prepared(found, a, b)
        await flows.client.discard(a)
        with pytest.raises(CatchflowError, match="discarded"):
            await replaying.start()
        await flows.client.wait(await (await replays.prepare(found, replaying.chosen, [])).start())
    assert paths(service)[2:] == ["/send/b"]


async def test_later_replays_of_a_runs_letters_wait_for_the_earlier(flows, service):
    service.on("/send/*", 422)
    flows.write("main", "concurrency: {limit: 2}" + SEND)
    client = flows.client
    async with flows.served(), targets(client.cluster) as found:
        a, b, c, d = await letters_of(flows, await ended(flows, input={"ids": list("abcd")}))
        service.on("/send/*", Reply(gate=(gate := threading.Event())))
        # All of them mean to take the same turn.
        ready = [await prepared(found, letter) for letter in (a, b, c, a)]
        first, second, third = [await replaying.start() for replaying in ready[:3]]
        with pytest.raises(BeingReplayedError, match=first):
            await ready[3].start()

        async def is_queued():
            return any(second in line["text"] for line in await client.logs(third))

        await until(is_queued)
        await client.cancel(second)
        assert (await client.wait(second))["status"] == "cancelled"
        rest = await prepared(found, a, b, c, d)
        assert rest.chosen.letter_ids == [b, d]
        fourth = await rest.start()
        assert await until(lambda: paths(service)[4:]) == ["/send/a"]
        gate.set()
        assert {(await client.wait(run))["status"] for run in (first, third, fourth)} == {"completed"}
        await client.cluster.temporal.get_workflow_handle(a.rpartition("/")[0]).result()
    assert paths(service)[4:] == ["/send/a", "/send/c", "/send/b", "/send/d"]


async def test_a_worker_refuses_a_replay_of_a_letter_that_an_earlier_one_has(flows, service):
    service.on("/send/*", 422, Reply(gate=(gate := threading.Event())))
    flows.write("main", SEND)
    async with flows.served(), targets(flows.client.cluster) as found:
        (letter,) = await letters_of(flows, await ended(flows, input={"ids": ["a"]}))
        replaying = await prepared(found, letter)
        first = await replaying.start()
        for number in (2, 9):
            start = Start(
                role="replay", replay=Replay(holder=replaying.chosen.id, number=number, values={"0": "a"})
            )
            run_id = replaying.chosen.turn_id(number)
            await start_once(flows.client.cluster, "main", run_id, flows.task_queue, {}, None, start)
            assert (await flows.client.wait(run_id))["error"]["code"] == "blocked"
        gate.set()
        assert (await flows.client.wait(first))["status"] == "completed"
    assert len(service.requests) == 2


async def test_in_bulk_what_is_gone_or_refused_does_not_stop_the_rest(flows, service):
    service.on("/send/*", 422)
    service.on("/send/doubtful", Reply(drop=True))
    flows.write(name := unique(), SEND)
    client, queue = flows.client, flows.task_queue
    async with in_process(flows) as http:
        runs = [await ended(flows, name, {"ids": [id]}) for id in ("a", "b", "c", "d", "bad", "doubtful")]
        a, b, c, _, bad, doubtful = [(await letters_of(flows, run))[0] for run in runs]
        assert (await http.get("/api/dead-letters?limit=1&total=true")).json()["total"] == 6
        assert "of 6." in (await asyncio.to_thread(flows.command, "dlq", "list", "--limit", 2)).stderr
        for id in "abcd":
            service.on(f"/send/{id}", 200)
        answer = await http.post("/api/dead-letters/discard", json={"ids": [a, "none/0"]})
        assert answer.json() == {"discarded": 1, "refused": []}
        command = await asyncio.to_thread(flows.command, "dlq", "replay", a, b, "--json")
        assert (command.returncode, command.json) == (1, {"replayed": 1, "failed": []})
        assert f"{a}: No longer" in command.stderr
        report = (await http.post("/api/dead-letters/replay", json={"ids": [b, c]})).json()
        assert (report["replayed"], report["refused"][0]["ids"], report["pending"]) == (1, [b], 0)
        assert (await http.post("/api/dead-letters/replay", json={})).status_code == 400
        report = await client.replay_all(flow=name, task_queue=queue)
        assert (report["replayed"], [letter["id"] for letter in report["failed"]]) == (1, [bad])
        assert [refused["ids"] for refused in report["refused"]] == [[doubtful]]
        assert await client.discard_all(flow=name, task_queue=queue) == {"discarded": 2, "refused": []}
    assert paths(service)[6:8] == ["/send/b", "/send/c"] and len(service.calls("/send/doubtful")) == 1


async def test_a_discard_from_an_old_reading_counts_only_what_is_still_there(flows, service):
    service.on("/send/*", 422, 422, 200)
    temporal = flows.client.cluster.temporal
    a, b = await letters_of(flows, await flows.run(SEND, {"ids": ["a", "b"]}))
    chosen = await dead_letters.by_id(temporal, [a, b])
    await flows.client.replay(a)
    assert [await dead_letters.discard_all(temporal, chosen) for _ in range(2)] == [(1, []), (0, [])]


async def test_replays_share_the_slots_of_their_flows_runs(flows, service):
    service.on("/send/*", 422)
    flows.write("main", "concurrency: {limit: 1, key: '{{ input.shop }}'}" + SEND)
    async with in_process(flows) as http:
        runs = [await ended(flows, input={"shop": shop, "ids": [shop]}) for shop in "aab"]
        letters = [(await letters_of(flows, run))[0] for run in runs]
        service.on("/send/*", Reply(gate=(gate := threading.Event())))
        holding = await flows.start(input={"shop": "a", "ids": ["run"]})
        await until(lambda: service.in_flight)
        started = [(await http.post(f"/api/dead-letters/{id}/replay")).json()["id"] for id in letters]

        async def are_queued():
            return all([(await flows.client.record(run))["log"] for run in started[:2]])

        await until(are_queued)
        await until(lambda: service.in_flight == 2)
        assert paths(service)[3:] == ["/send/run", "/send/b"]
        gate.set()
        assert {(await flows.client.wait(run))["status"] for run in (holding, *started)} == {"completed"}


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_holder_that_is_cut_off_is_restored_with_what_it_had(flows, service, how):
    service.on("/send/*", 422)
    flows.write(name := unique(), SEND)
    temporal = flows.client.cluster.temporal
    async with flows.served(), targets(flows.client.cluster) as found:
        a, b, c, d = await letters_of(flows, await ended(flows, name, {"ids": list("abcd")}))
        holder = temporal.get_workflow_handle(a.rpartition("/")[0])
        await flows.client.discard(a)
        await flows.client.replay(b, item="b2")
        service.on("/send/*", Reply(gate=(gate := threading.Event())))
        run = await (await prepared(found, c)).start()
        await getattr(holder, how)()
        await flows.client.ended(holder.id)
        # This replay ends while there is no holder to tell.
        gate.set()
        await flows.client.wait(run)

        async def is_restored():
            await asyncio.gather(*(restore_holders(temporal, flows.task_queue, None) for _ in range(3)))
            return (await holder.describe()).status == WorkflowExecutionStatus.RUNNING

        await until(is_restored)
        left = await flows.client.dead_letters(flow=name)
        assert [(letter["id"], letter["item"]) for letter in left] == [(b, "b2"), (d, "d")]
        with pytest.raises(NotFoundError):
            await flows.client.replay(c)
        await holder.terminate()
        assert [letter["id"] for letter in await flows.client.dead_letters(flow=name)] == [b, d]
        assert {(await flows.client.replay(letter))["status"] for letter in (b, d)} == {"completed"}
        await holder.result()
        assert await flows.client.dead_letters(flow=name) == []
    assert paths(service)[4:] == ["/send/b2", "/send/c", "/send/b2", "/send/d"]


async def test_a_holder_that_no_worker_has_seen_is_restored_by_those_who_read_it(flows):
    temporal, name = flows.client.cluster.temporal, unique()
    where = {"flow": name, "task_queue": flows.task_queue, "source": None, "message_id": "1"}
    await dead_letters.keep_message(flows.client.cluster, **where, body="x", error=invalid_input("No.").error)
    (letter,) = await until(lambda: flows.client.dead_letters(flow=name))
    holder = temporal.get_workflow_handle(letter["id"].rpartition("/")[0])
    await holder.terminate()

    read = await asyncio.gather(*(flows.client.dead_letter(letter["id"]) for _ in range(5)))
    assert read == [letter | {"advice": read[0]["advice"]}] * 5
    assert (await holder.describe()).status == WorkflowExecutionStatus.RUNNING


async def test_a_letter_that_has_outlasted_its_subflow_is_replayed_with_consent(flows, service, monkeypatch):
    service.on("/send", 422, 200)
    flows.write("inner", "steps: [{http: {method: POST, url: $URL/send}}]")
    record = await flows.run("steps: [{for_each: [1], on_item_error: dead_letter, steps: [{flow: inner}]}]")
    (letter,) = await letters_of(flows, record)
    # Temporal takes most of a minute to delete a run.
    monkeypatch.setattr("catchflow.history.states.find_anywhere", AsyncMock(return_value=None))
    with pytest.raises(RepeatsWritesError, match="may have gone through"):
        await flows.client.replay(letter)
    assert (await flows.client.replay(letter, repeat_writes=True))["status"] == "completed"
