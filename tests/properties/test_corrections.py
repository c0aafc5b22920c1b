"""A corrected resume ends as a new run with those values would, and names every write that it repeats or leaves.

The service's answer is a function of the request, so any stale result shows in the output.
"""

import asyncio
import hashlib
import json
import os
import random
import re
from collections import defaultdict
from itertools import count

import pytest

from catchflow.client.recovery import resuming
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.targets import targets
from tests.support.service import Reply

CASES = 12
INPUT = {"a": 1, "b": 2, "rows": [1, 2]}
CHANGES = [{"a": 2}, {"a": 3}, {"b": 5}, {"rows": [1, 4]}, {"rows": [3]}, {"rows": [1, 2, 3], "b": 1}]


class Generator:
    """Every step's value is a whole number."""

    def __init__(self, case, url):
        self._chance, self._case, self._url, self._numbers = random.Random(case), case, url, count()
        self.files = {}

    def flow(self, depth=0):
        name, names = f"{self._case}-{next(self._numbers)}", ["input.a", "input.b"]
        steps = self._block(names, "{{ input.at }}", depth, 3 if depth else 6)
        self.files[name] = {"name": name, "steps": steps, "output": self._value(names, 8)}
        return name

    def _value(self, names, most=2):
        chosen = self._chance.sample(names, min(len(names), self._chance.randint(most // 2, most)))
        return "{{ " + " + ".join(f"({name} | default(0)) * {n + 1}" for n, name in enumerate(chosen)) + " }}"

    def _block(self, names, at, depth, most=2):
        return [self._step(names, at, depth) for _ in range(self._chance.randint(most // 2, most))]

    def _step(self, names, at, depth):
        id, chance, value = f"s{next(self._numbers)}", self._chance, self._value(names)
        kinds = ["write", "write", "read", "set", "fallback"]
        kind = chance.choice(kinds + ["if", "group", "parallel", "loop", "repeat", "flow"] * (depth < 2))
        request = {"url": f"{self._url}/{self._case}", "query": {"at": at + id, "saw": value}}
        step, result = {}, id
        if kind in ("write", "read"):
            step, result = {"http": request | {"method": "POST" if kind == "write" else "GET"}}, f"{id}.body"
        elif kind == "fallback":
            # It fails for an odd value.
            request["query"]["picky"] = "yes"
            rule = {"when": {"status": 404}, "steps": self._block(list(names), at, 2, 1)}
            step = {"http": request, "on_error": rule | {"fallback": {"body": self._value(names)}}}
            result = f"{id}.body"
        elif kind == "set":
            step, result = {"set": {"x": value, "y": self._value(names)}}, f"{id}.x"
        elif kind in ("if", "parallel", "group"):
            one, two = list(names), list(names)
            first, second = (self._block(seen, at, depth + 1) for seen in (one, two))
            step = {
                "if": {"if": f"{{{{ ({value[2:-2]}) % 2 == 0 }}}}", "then": first, "else": second},
                "parallel": {"parallel": {"one": first, "two": second}},
                "group": {"steps": first + second},
            }[kind]
            names += [name for name in one + two if name not in names]
            return step | {"id": id}
        elif kind == "flow":
            input = {"a": value, "b": self._value(names), "rows": "{{ input.rows }}", "at": f"{at}{id}/"}
            step = {"flow": {"name": self.flow(depth + 1), "input": input}}
        else:
            inner = [*names, f"{id}_item" if kind == "loop" else "state"]
            steps = self._block(inner, f"{at}{id}[{{{{ {id}_index }}}}]/", depth + 1)
            step = {
                "steps": [{"id": f"{id}_index", "set": "{{ index }}"}, *steps],
                "output": self._value(inner),
            }
            if kind == "loop":
                step |= {"for_each": chance.choice(["{{ input.rows }}", [7, value]]), "as": f"{id}_item"}
            else:
                step["repeat"] = {"state": value, "next": self._value(inner), "until": "{{ index == 1 }}"}
            result = f"({id}.results | default([]) | sum)"
        names.append(result)
        return step | {"id": id}


class World:
    def __init__(self, service):
        self.requests, self.outages, self.answers = defaultdict(list), {}, {}
        service.on("/*", self._answer)

    def _answer(self, request):
        case, at, saw = request.path[1:], request.query["at"], request.query["saw"]
        if self.outages.get(case) == len(self.requests[case]):
            del self.outages[case]
            return 400
        self.requests[case].append((request.method, at, saw))
        if "picky" in request.query and int(saw) % 2 and (case, at) not in self.answers:
            return 404
        return Reply(json=self.answers.get((case, at), hashlib.sha256(f"{at} {saw}".encode()).digest()[0]))

    def take(self, case):
        return self.requests.pop(case, [])


def is_among(path, listed):
    """A subflow stands for its steps, and a loop's many items are listed together."""
    ids = re.split(r"\[\d+\]/|/", path)
    counted = [each.partition(" (up to")[0].rpartition("/")[2] for each in listed if " (up to" in each]
    patterns = (re.escape(f"{each}/").replace(r"\*", r"\d+") for each in listed)
    return any(re.match(pattern, f"{path}/") for pattern in patterns) or any(id in ids for id in counted)


async def check(flows, world, case, name):
    chance, client = random.Random(case), flows.client

    async def run(input):
        return await client.wait(await flows.start(name, input | {"at": ""})), world.take(case)

    _, whole = await run(INPUT)
    if len(whole) < 2:
        return
    world.outages[case] = chance.randrange(len(whole) // 2, len(whole))
    failed, before = await run(INPUT)
    changes, outputs = chance.choice(CHANGES), {}
    # The steps of a completed item keep no results, so only those outside loops can be given one afterwards.
    if (outside := [at for _, at, _ in before if "[" not in at]) and chance.random() < 0.5:
        changes, outputs = chance.choice([{}, changes]), {(at := chance.choice(outside)): {"body": 1000}}
        world.answers[case, at] = 1000
    async with targets(client.cluster) as found:
        resumption = await resuming.prepare(found, failed["id"], None, corrections_of(changes, (), outputs))
        resumed, effects = await client.wait(await resumption.start(True)), resumption.effects
    after = world.take(case)
    fresh, wanted = await run(INPUT | changes)
    context = f"{name} in {flows.folder}, with {changes} and {outputs}: {effects}"
    assert (resumed["error"], resumed["output"]) == (None, fresh["output"]), context
    assert set(after) <= set(wanted), context
    assert {call for call in wanted if call[1] not in outputs} <= {*before, *after}, context
    for call in (call for call in before if call[0] == "POST" and call[1] not in outputs):
        if any(call[1] == at for _, at, _ in after):
            assert is_among(call[1], effects.repeated), f"{call} was repeated. {context}"
        elif call not in wanted:
            assert is_among(call[1], effects.repeated + effects.stranded), f"{call} was left. {context}"


@pytest.mark.parametrize("round", range(int(os.environ.get("PROPERTY_ROUNDS", "1"))))
async def test_a_corrected_resume_ends_as_a_new_run_would(flows, service, round):
    world, names = World(service), {}
    for case in (f"case-{round}-{number}" for number in range(CASES)):
        generator = Generator(case, service.url)
        names[case] = generator.flow()
        for name, flow in generator.files.items():
            (flows.folder / f"{name}.yaml").write_text(json.dumps(flow))
    async with flows.served():
        await asyncio.gather(*(check(flows, world, case, name) for case, name in names.items()))
