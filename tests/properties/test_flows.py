"""Random flows with random failures, on real Temporal. PROPERTY_ROUNDS=20 runs twenty times as many.

Each flow is run in three ways, which must agree with the model and with each other.
"""

import asyncio
import json
import os
import random
import re
import threading
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from itertools import count, islice

import pytest

from catchflow.activities.dispatch import live_runs, segment
from catchflow.client.runs import events
from catchflow.engine.steps import past_rounds
from catchflow.workflows import inbox
from catchflow.workflows.dispatch import needs
from tests.properties.generator import Generator, written
from tests.properties.model import CONFLICT, LOST, OUTAGE, UNKNOWABLE, UNSENT, Model, status_of
from tests.support.service import Reply
from tests.support.waiting import until

ROUNDS = range(int(os.environ.get("PROPERTY_ROUNDS", "1")))
_MOST_REQUESTS, _HANG_SECONDS = 120, 120
# A forgetful worker reads a run from its history for each segment, and often moves it to a new history.
WAYS = ("shared", "per_step", "forgetful")


def plain(value):
    """Without what the model leaves out: headers, timestamps, wording, and the case in a variable's name."""
    if isinstance(value, list):
        return [plain(each) for each in value]
    if not isinstance(value, dict):
        return re.sub(r"^case-\S+/", "", value) if isinstance(value, str) else value
    if "headers" in value:
        return value["body"]["said"]
    if "failures" in value:
        failures = [
            [each["index"], each["error"]["step"], each["error"]["code"]] for each in value["failures"]
        ]
        assert value["successful"] + value["failed"] == value["total"] == len(value["results"])
        return {"results": plain(value["results"]), "failures": failures, "failed": value["failed"]}
    return {name: plain(each) for name, each in value.items()}


class World:
    """The mock, with each case's requests in the model's form."""

    def __init__(self, flows):
        self._flows, self._retried, self._conflicted = flows, set(), set()
        self.keys = defaultdict(list)
        # By call, the key of a write that is retried for failing its `expect`.
        self.used_up = {}
        # By call, the doubt that it has had, and the key that it had then.
        self.doubts, self.doubted_keys = {}, {}
        # A call that has one is answered once that is set. It leaves here as the call comes.
        self.gates = {}
        self.requests, self.outages, self._names = defaultdict(list), set(), {}
        self._loop = asyncio.get_running_loop()
        flows.service.on("/*", self._answer)

    def _answer(self, request):
        (_, case, id), at = request.path.split("/"), request.query["at"]
        if about := request.query.get("about"):
            return self._check(case, id, about, at)
        if self._is_dropped(request, (case, id, at), UNSENT):
            return Reply(drop=True)
        status = self._status(request, case, id, at)
        if request.body and "to" in request.json:
            name, token = request.json["to"].split("/")[-2:]
            calling = events.call_back(
                self._flows.client.cluster.temporal, name, token, f"{id} at {at} called back"
            )
            asyncio.run_coroutine_threadsafe(calling, self._loop)
        body = {"said": f"{id} at {at}"} if status == 200 else {"status": status}
        is_lost = status == 200 and self._is_dropped(request, (case, id, at), LOST, UNKNOWABLE)
        return Reply(status, body, drop=is_lost, gate=self.gates.pop((case, id, at), None))

    def _is_dropped(self, request, call, *doubts):
        if is_dropped := request.query.get("doubt") in doubts and call not in self.doubts:
            self.doubts[call], self.doubted_keys[call] = request.query["doubt"], request.key
        return is_dropped

    def _check(self, case, id, about, at):
        call, doubt = (case, id, at), self.doubts[case, about, at]
        status = OUTAGE if call in self.outages else 404 if doubt == UNKNOWABLE else 200
        self.outages.discard(call)
        self.requests[case].append((id, at, status, None))
        body = {"made": doubt != UNSENT, "said": f"{about} at {at}"}
        return Reply(status, body, gate=self.gates.pop(call, None))

    def _status(self, request, case, id, at):
        call, status = (
            (case, id, at),
            status_of(case.partition("_")[0], id, at, float(request.query["risk"])),
        )
        if request.body:
            self.keys[call].append(request.key)
        if call in self.outages:
            self.outages.remove(call)
            status = OUTAGE
        elif "conflicts" in request.query and call not in self._conflicted:
            self._conflicted.add(call)
            status = CONFLICT
        elif status == 503 and call not in self._retried:
            self._retried.add(call)
            if request.body and "judged" in request.query:
                self.used_up[call] = request.key
            return 503
        status = 200 if status == 503 else status
        self.requests[case].append((id, at, status, [plain(request.json["saw"])] if request.body else None))
        return status

    def add(self, case, flow, way):
        """Write the flow under a name of its own, and return that."""
        label = f"{case}_{way}"
        # A run whose steps have activities of their own has the most segments to be forgotten between.
        is_per_step = way == "per_step" or (way == "forgetful" and int(case[-1]) % 2)
        activities = "per_step" if is_per_step else "shared"
        self._names[label] = written(flow, self._flows.service.url, label, files := {}, activities)
        for file, text in files.items():
            (self._flows.folder / f"{file}.yaml").write_text(json.dumps(text))
        return label

    async def start(self, label):
        return await self._flows.start(self._names[label], {"at": "top"})

    async def run(self, label):
        return await self._flows.client.wait(await self.start(label))

    async def variables(self, label):
        found = await self._flows.client.variables(prefix=f"{label}/", task_queue=self._flows.task_queue)
        return {plain(each["value"]) for each in found}

    async def check_all(self, check, cases):
        """Each case begins with its way. The forgetful ones come last, since they need a worker to match."""
        at_once = asyncio.Semaphore(4)

        async def checked(way, case, *rest):
            async with at_once:
                try:
                    await asyncio.wait_for(check(way, case, *rest), _HANG_SECONDS)
                except (AssertionError, TimeoutError) as error:
                    return (
                        f"{case}, {way}, whose files are in {self._flows.folder}: {str(error) or 'it hangs'}"
                    )

        wrong = []
        for is_forgetful in (False, True):
            async with self._served(is_forgetful):
                chosen = [case for case in cases if (case[0] == "forgetful") == is_forgetful]
                wrong += filter(None, await asyncio.gather(*(checked(*case) for case in chosen)))
        assert not wrong, "\n\n".join(wrong)

    @asynccontextmanager
    async def _served(self, is_forgetful):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CATCHFLOW_PUBLIC_URL", "https://catchflow.invalid")
            if is_forgetful:
                patch.setattr(inbox, "_HISTORY_EVENTS", 25)
                patch.setattr(live_runs, "MAX_KEPT", 0)
                patch.setattr(needs, "HISTORY_EVENTS", 25)
                patch.setattr(past_rounds, "ROUNDS_PER_BUNDLE", 2)
                patch.setattr(segment, "SHORT_WAIT_SECONDS", 0)
            async with self._flows.served():
                yield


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


def told(record):
    """What a record says that depends neither on the time nor on how its steps were carried."""
    same = (
        "kind",
        "status",
        "continued",
        "reused",
        "attempts",
        "compensated",
        "progress",
        "rounds",
        "sending",
    )
    rows = {
        step["path"]: {name: step.get(name) for name in same}
        | {"error": step["error"] and step["error"]["code"], "failures": len(step.get("failures", []))}
        for step in record["steps"]
    }
    cleanup_errors = sorted(error["path"] for error in record["cleanup_errors"])
    lines = sorted(line["path"] for line in record["log"])
    return rows | {"counts": record["counts"], "cleanup_errors": cleanup_errors, "log": lines}


def differences(one, other):
    return {
        name: (one.get(name), other.get(name)) for name in one | other if one.get(name) != other.get(name)
    }


@pytest.mark.parametrize("round", ROUNDS)
async def test_random_flows_do_what_the_model_does_however_their_steps_are_carried(flows, round):
    world, first = World(flows), {}

    async def check(way, case, label, model):
        record, requests = await world.run(label), world.requests[label]
        assert record["status"] == model.status, record["error"]
        assert counted(requests) == counted(model.requests)
        assert model.is_concurrent or requests == model.requests
        # A write has one key for its retries, and a new one each time that its group or subflow starts over.
        sent = Counter((id, at) for id, at, _, saw in model.requests if saw)
        sent.update(call[1:] for call in world.used_up if call[0] == label)
        assert all(world.keys[call].count(key) == 1 for call, key in world.used_up.items())
        assert {call[1:]: len(set(keys)) for call, keys in world.keys.items() if call[0] == label} == sent
        assert all(key in world.keys[call] for call, key in world.doubted_keys.items() if call[0] == label)
        assert plain(record["output"]) == model.output
        assert await world.variables(label) == model.variables
        lines = [line["message"] for line in record["log"] if re.fullmatch(r"s\d+ at \S+", line["message"])]
        assert sorted(lines) == sorted(model.lines)
        if failure := model.failure:
            error = record["error"]
            assert (error["step"], error["code"], error["status"]) == (
                failure.step,
                failure.code,
                failure.status,
            )
            assert (error["category"] == "critical") == failure.critical
        other_way, other = first.setdefault(case, (way, record))
        assert not differences(told(record), told(other)), f"against {other_way}"

    chosen = list(islice(predictable(round), 25))
    assert any(model.variables for *_, model in chosen)
    assert {model.status for *_, model in chosen} >= {"failed", "completed_with_errors"}
    assert any(model.restarts for *_, model in chosen) and any(model.callbacks for *_, model in chosen)
    assert {doubt for *_, model in chosen for doubt in model.doubts.values()} >= {LOST, UNSENT}
    await world.check_all(
        check,
        [(way, case, world.add(case, flow, way), model) for case, flow, model in chosen for way in WAYS],
    )


def lasting_writes(requests):
    """Successful writes, less those that were undone. Each run has its own `finally`, so those are left out."""
    left = Counter()
    for id, at, status, saw in requests:
        if saw and status == 200 and not id.startswith("final"):
            left[id.split("_")[1] if id.startswith("undo") else id, at] += -1 if id.startswith("undo") else 1
    return {write: times for write, times in left.items() if times}


def assert_same_writes(requests, model, why):
    """A resume goes on in the attempt that was cut short, which can spare writes that starting over repeats."""
    found, wanted = lasting_writes(requests), lasting_writes(model.requests)
    assert found.keys() == wanted.keys(), why
    assert all(1 <= times <= wanted[write] for write, times in found.items()), why


def interrupted(round):
    """Cases that end well, each with up to two requests at which an outage would halt it."""
    for case, flow, model in predictable(round, resumable=True):
        calls = [(id, at) for id, at, *_ in model.requests if id.startswith("s")]
        tried = random.Random(case).sample(calls, min(len(calls), 6))
        halting = [call for call in tried if not Model(case, flow, call).handled_the_outage]
        if halting and not model.failure:
            yield case, flow, halting[:2], model


@pytest.mark.parametrize("round", ROUNDS)
async def test_a_run_that_fails_and_is_resumed_ends_as_one_that_never_failed(flows, round):
    world = World(flows)

    async def check(way, case, label, outages, model):
        world.outages.update((label, *call) for call in outages)
        record = await world.run(label)
        assert record["status"] == "failed"
        for _ in outages:
            if record["status"] == "failed":
                error = record["error"]
                is_in_check = error["outcome_unknown"] and f"answered {OUTAGE}" in error["message"]
                assert error["status"] == OUTAGE or is_in_check, error
                record = await flows.resume(record)
        assert record["status"] == model.status, (outages, record["error"])
        assert plain(record["output"]) == model.output, outages
        assert await world.variables(label) == model.variables, outages
        assert_same_writes(world.requests[label], model, outages)

    chosen = list(islice(interrupted(round), 10))
    await world.check_all(
        check,
        [(way, case, world.add(case, flow, way), *rest) for case, flow, *rest in chosen for way in WAYS],
    )


@pytest.mark.parametrize("round", ROUNDS)
async def test_a_run_that_is_cancelled_anywhere_and_resumed_ends_as_one_that_never_was(flows, round):
    world = World(flows)

    async def check(way, case, label, call, model):
        gate = world.gates[(label, *call)] = threading.Event()
        run = await world.start(label)
        await until(lambda: (label, *call) not in world.gates)
        await flows.client.cancel(run)
        gate.set()
        record = await flows.client.wait(run)
        if record["status"] == "cancelled":
            assert not record["cleanup_errors"]
            assert not [step["path"] for step in record["steps"] if step["status"] in ("running", "waiting")]
            record = await flows.resume(record)
        assert record["status"] == model.status, (call, record["error"])
        assert plain(record["output"]) == model.output, call
        assert await world.variables(label) == model.variables, call
        assert_same_writes(world.requests[label], model, call)

    chosen = [
        (case, flow, random.Random(case).choice(model.requests)[:2], model)
        for case, flow, _, model in islice(interrupted(round), 8)
    ]
    await world.check_all(
        check,
        [(way, case, world.add(case, flow, way), *rest) for case, flow, *rest in chosen for way in WAYS],
    )
