"""Failures that the real 0.3.0 has stored are incidents like any others."""

import asyncio

from tests.support.flows import ended
from tests.support.incidents import incidents_of
from tests.support.retention import expire, kept_ids
from tests.support.waiting import until

MAIN = """
steps:
  - id: each
    for_each: "{{ range(input.items) | list }}"
    concurrency: 20
    steps: [{http: {method: POST, url: "$URL/item/{{ input.name }}/{{ item }}"}}]
  - {id: sub, flow: inner}
"""
INNER = """
steps:
  - {id: reserve, http: {method: POST, url: $URL/reserve}}
  - {id: charge, http: {method: POST, url: $URL/charge}, retry: none}
"""
RESUME = """
import asyncio, sys, catchflow
async def main():
    async with catchflow.connect() as client:
        print((await client.resume(sys.argv[1]))["id"])
asyncio.run(main())
"""


async def test_old_failures_join_new_ones_and_are_resumed_after_their_retention(flows, service, client, old):
    temporal = client.cluster.temporal
    flows.write("main", MAIN)
    flows.write("inner", INNER)
    service.on("/charge", 503)
    worker = old.worker()
    first = await ended(flows, input={"name": "old", "items": 30})
    successor = (await asyncio.to_thread(old.python, RESUME, first["id"])).strip()
    worker.kill()
    worker.wait()
    assert first["format"] == 1 and (await incidents_of(flows, 1))[0]["sample"]["id"] == successor

    async def is_kept():
        return successor in await kept_ids(temporal, flows.task_queue)

    async with flows.served():
        await ended(flows, input={"name": "new", "items": 1})
        await until(is_kept)
        await expire(temporal, successor)
        (incident,) = await incidents_of(flows, 2)
        assert (incident["step"], incident["status"]) == ("charge", 503)
        service.on("/charge", 200)
        done = await client.resume_incident(incident["id"], task_queue=flows.task_queue)
    assert [(await client.record(run["id"]))["status"] for run in done["started"]] == ["completed"] * 2
    assert (len(service.calls("/item/old/*")), len(service.calls("/reserve"))) == (30, 2)
