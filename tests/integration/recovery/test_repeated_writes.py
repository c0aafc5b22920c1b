"""When a resume or a replay sends a write again, and under which idempotency key."""

import os
import pty
import subprocess

import pytest

from catchflow.client import RepeatsWritesError
from tests.support.flows import CATCHFLOW, ended, letters_of, unique
from tests.support.server import in_process
from tests.support.service import Reply, paths
from tests.support.waiting import until

DROP = Reply(drop=True)
PAY = "{id: pay, http: {method: POST, url: $URL/pay}, retry: none}"
LOOP = "{id: each, for_each: [1], on_item_error: dead_letter, steps: [%s]}"


def keys(service, path="/pay"):
    """Each request's key as a number, in the order of their first use."""
    sent = [request.key for request in service.calls(path)]
    return [list(dict.fromkeys(sent)).index(key) for key in sent]


def in_terminal(flows, answer, *args):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, answer.encode())
        command = [CATCHFLOW, *args]
        return subprocess.run(command, cwd=flows.folder, env=flows.environment(), stdin=terminal, timeout=200)
    finally:
        os.close(keyboard)
        os.close(terminal)


async def test_a_write_in_doubt_is_resumed_only_with_consent_in_every_interface(flows, service):
    service.on("/pay", DROP, DROP, DROP, DROP, 200)
    flows.write("main", f"steps: [{PAY}]")
    async with in_process(flows) as http:
        run = (await ended(flows))["id"]
        with pytest.raises(RepeatsWritesError, match=r"may have gone through \(pay\)"):
            await flows.client.resume(run)
        refused = await http.post(f"/api/runs/{run}/resume", json={})
        error = refused.json()["error"]
        assert (refused.status_code, error["code"], error["in_doubt"]) == (409, "repeats_writes", ["pay"])
        assert len(service.requests) == 1
        run = (await flows.client.resume(run, repeat_writes=True))["id"]
        run = (await http.post(f"/api/runs/{run}/resume?wait=true", json={"repeat_writes": True})).json()[
            "id"
        ]
    flows.worker()
    refused = flows.command("resume", run)
    assert refused.returncode == 1 and "--yes" in refused.stderr
    assert (in_terminal(flows, "n\n", "resume", run).returncode, len(service.requests)) == (1, 3)
    run = flows.command("resume", run, "--yes", "--json").json["id"]
    assert (in_terminal(flows, "y\n", "resume", run).returncode, keys(service)) == (0, [0] * 5)


async def test_a_named_step_repeats_finished_writes_only_with_consent(flows, service):
    service.on("/look", 404, 200)
    record = await flows.run(f"steps: [{{id: look, http: {{url: $URL/look}}, on_error: continue}}, {PAY}]")
    with pytest.raises(RepeatsWritesError, match=r"finished writes \(pay\)"):
        await flows.resume(record, step="look")
    assert paths(service) == ["/look", "/pay"]


async def test_a_bulk_resume_leaves_out_writes_in_doubt_without_consent(flows, service):
    service.on("/pay", DROP, 400, 200)
    flows.write(name := unique(), f"steps: [{PAY}]")
    flows.worker()
    doubtful, _ = [await ended(flows, name) for _ in range(2)]
    bulk = ("resume", "--flow-name", name, "--json")
    await until(lambda: len(flows.command(*bulk, "--dry-run").json) == 2)
    partly = flows.command(*bulk, stdin="y\n")
    assert (partly.returncode, len(partly.json), keys(service)) == (1, 1, [0, 1, 2])
    assert [run["resumed_from"] for run in flows.command(*bulk, "--yes").json] == [doubtful["id"]]


async def test_a_dead_letter_in_doubt_is_replayed_only_with_consent(flows, service):
    service.on("/pay", DROP, 400, 200)
    (letter,) = await letters_of(flows, await flows.run(f"steps: [{LOOP % PAY}]"))
    async with in_process(flows) as http:
        assert (await http.post(f"/api/dead-letters/{letter}/replay")).status_code == 409
    assert flows.command("dlq", "replay", letter).returncode == 1
    await flows.client.replay(letter, repeat_writes=True)
    # That refusal says nothing of the first attempt.
    with pytest.raises(RepeatsWritesError):
        await flows.client.replay(letter)
    assert (flows.command("dlq", "replay", letter, "--yes").returncode, keys(service)) == (0, [0, 0, 0])


@pytest.mark.parametrize(
    ("answers", "wanted"),
    [
        ((402, 400), [0, 1, 2]),
        ((DROP, 400, 400), [0, 0, 0, 0]),
        ((400, DROP, 400), [0, 1, 1, 1]),
        ((500, 400), [0, 0, 0]),
    ],
)
@pytest.mark.parametrize("place", ["flow", "subflow", "letter"])
async def test_a_write_gets_a_new_key_only_while_it_was_always_refused(
    flows, service, place, answers, wanted
):
    service.on("/pay", *answers, 200)
    flows.write("inner", f"steps: [{PAY}]")
    step = {"flow": PAY, "subflow": "{flow: inner}", "letter": LOOP % PAY}[place]
    record = await flows.run(f"steps: [{step}]")
    letters = await letters_of(flows, record) if place == "letter" else ()
    for _ in answers:
        again = flows.client.replay(*letters, repeat_writes=True) if letters else None
        record = await (again or flows.resume(record, repeat_writes=True))
    assert (record["status"], keys(service)) == ("completed", wanted)


async def test_doubt_outlasts_a_resume_that_ends_before_the_write(flows, service):
    service.on("/pay", DROP, 200)
    record = await flows.run(f"steps: [{PAY}]")
    record = await flows.resume(record, f"steps: [{{fail: x}}, {PAY}]", repeat_writes=True)
    with pytest.raises(RepeatsWritesError):
        await flows.resume(record, f"steps: [{PAY}]")
    await flows.resume(record, repeat_writes=True)
    assert keys(service) == [0, 0]


async def test_every_refused_item_of_a_long_loop_gets_a_new_key(flows, service):
    service.on("/pay", 402)
    loop = f"{{id: all, for_each: '{{{{ range(130) }}}}', on_item_error: continue, concurrency: 10, steps: [{PAY}]}}"
    await flows.resume(await flows.run(f"steps: [{loop}]"), step="all")
    assert keys(service) == list(range(260))


async def test_a_loop_that_starts_over_keeps_the_key_of_its_write_in_doubt(flows, service):
    service.on("/look", 404, 200)
    service.on("/pay", 400, DROP, 200)
    look = "{id: look, http: {url: $URL/look}, on_error: continue}"
    record = await flows.resume(
        await flows.run(f"steps: [{look}, {{id: all, for_each: [1], steps: [{PAY}]}}]")
    )
    record = await flows.resume(record, step="look", repeat_writes=True)
    assert (record["status"], keys(service)) == ("completed", [0, 1, 1])
