"""Random flows with random failures, on real Temporal. PROPERTY_ROUNDS=20 runs twenty times as many."""

import asyncio
import json
import os
import random
from collections import Counter, defaultdict
from itertools import count, islice

import pytest

from tests.properties.generator import Generator, written
from tests.properties.model import OUTAGE, Model, status_of

ROUNDS = range(int(os.environ.get("PROPERTY_ROUNDS", "1")))
_MOST_REQUESTS = 120


def plain(value):
    """Without what the model leaves out: headers, timestamps and wording."""
    if isinstance(value, list):
        return [plain(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "headers" in value:
        return value["body"]["said"]
    if "results" in value:
        failures = [
            [each["index"], each["error"]["step"], each["error"]["code"]] for each in value["failures"]
        ]
        assert value["successful"] + value["failed"] == value["total"] == len(value["results"])
        return {"results": plain(value["results"]), "failures": failures, "failed": value["failed"]}
    return {name: plain(each) for name, each in value.items()}


class World:
    """The mock, with each case's requests in the model's form."""

    def __init__(self, flows):
        self._flows, self._retried = flows, set()
        self.requests, self.outages, self.files = defaultdict(list), set(), defaultdict(dict)
        flows.service.on("/*", self._answer)

    def _answer(self, request):
        (_, case, id), at = request.path.split("/"), request.query["at"]
        call, status = (
            (case, id, at),
            status_of(case.removesuffix("-again"), id, at, float(request.query["risk"])),
        )
        if call in self.outages:
            self.outages.remove(call)
            status = OUTAGE
        elif status == 503 and call not in self._retried:
            self._retried.add(call)
            return 503
        status = 200 if status == 503 else status
        self.requests[case].append((id, at, status, [plain(request.json["saw"])] if request.body else None))
        return {"said": f"{id} at {at}"} if status == 200 else status

    def add(self, case, flow):
        name = written(flow, self._flows.service.url, case, self.files[case])
        for file, text in self.files[case].items():
            (self._flows.folder / f"{file}.yaml").write_text(json.dumps(text))
        return name

    async def run(self, name):
        return await self._flows.client.wait(await self._flows.start(name, {"at": "top"}))

    async def check_all(self, check, cases):
        at_once = asyncio.Semaphore(4)

        async def checked(case, *rest):
            async with at_once:
                try:
                    await check(case, *rest)
                except AssertionError as error:
                    return f"{case}, whose files are in {self._flows.folder}: {error}"

        async with self._flows.served():
            wrong = list(filter(None, await asyncio.gather(*(checked(*case) for case in cases))))
        assert not wrong, "\n\n".join(wrong)


def predictable(round, resumable=False):
    """Cases whose outcome doesn't depend on which of two branches or items is quicker."""
    for number in count():
        case = f"case-{round}-{number}"
        flow = Generator(case, resumable).flow()
        model = Model(case, flow)
        if not model.is_a_race and 3 <= len(model.requests) <= _MOST_REQUESTS:
            yield case, flow, model


def counted(requests):
    return Counter(json.dumps(request, sort_keys=True) for request in requests)


@pytest.mark.parametrize("round", ROUNDS)
async def test_random_flows_do_what_the_model_does(flows, round):
    world = World(flows)

    async def check(case, name, model):
        record, requests = await world.run(name), world.requests[case]
        assert record["status"] == model.status, record["error"]
        assert counted(requests) == counted(model.requests)
        assert model.is_concurrent or requests == model.requests
        assert plain(record["output"]) == model.output
        if failure := model.failure:
            error = record["error"]
            assert (error["step"], error["code"], error["status"]) == (
                failure.step,
                failure.code,
                failure.status,
            )
            assert (error["category"] == "critical") == failure.critical

    cases = [(case, world.add(case, flow), model) for case, flow, model in islice(predictable(round), 40)]
    assert {model.status for *_, model in cases} >= {"failed", "completed_with_errors"}
    await world.check_all(check, cases)


def lasting_writes(requests):
    """Successful writes, less those that were undone. Each run has its own `finally`, so those are left out."""
    left = Counter()
    for id, at, status, saw in requests:
        if saw and status == 200 and not id.startswith("final"):
            left[id.split("_")[1] if id.startswith("undo") else id, at] += -1 if id.startswith("undo") else 1
    return {write: times for write, times in left.items() if times}


def interrupted(round):
    """Cases that end well, each with up to two requests at which an outage would halt it."""
    for case, flow, model in predictable(round, resumable=True):
        calls = [(id, at) for id, at, *_ in model.requests if id.startswith("s")]
        tried = random.Random(case).sample(calls, min(len(calls), 6))
        halting = [call for call in tried if not Model(case, flow, call).handled_the_outage]
        if halting and not model.failure:
            yield case, flow, halting[:2]


@pytest.mark.parametrize("round", ROUNDS)
async def test_a_run_that_fails_and_is_resumed_ends_as_one_that_never_failed(flows, round):
    world = World(flows)

    async def check(case, untroubled, troubled, outages):
        again = f"{case}-again"
        world.outages.update((again, *call) for call in outages)
        wanted, record = await world.run(untroubled), await world.run(troubled)
        assert record["status"] == "failed"
        for _ in outages:
            if record["status"] == "failed":
                assert record["error"]["status"] == OUTAGE, record["error"]
                record = await flows.resume(record)
        assert record["status"] == wanted["status"], (outages, record["error"])
        assert plain(record["output"]) == plain(wanted["output"]), outages
        assert lasting_writes(world.requests[again]) == lasting_writes(world.requests[case]), outages

    cases = [
        (case, world.add(case, flow), world.add(f"{case}-again", flow), outages)
        for case, flow, outages in islice(interrupted(round), 15)
    ]
    await world.check_all(check, cases)
