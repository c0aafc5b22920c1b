"""What flows of many shapes cost in CPU: the server's, the worker's and the service's together.

Arguments: [SHAPE ...]
"""

import asyncio
import statistics
import sys
from dataclasses import dataclass, field
from functools import partial
from subprocess import Popen
from typing import Any

from temporalio.client import Client

from benchmarks.stage import (
    HERE,
    ROUNDS,
    Stage,
    cpu_seconds,
    heading,
    row,
    run_workflow,
    spread,
    staged,
    timed,
)
from benchmarks.works import call, loop

PAIR = ["GET", "POST"]
MIXED = (["GET"] * 4 + ["POST"]) * 2


@dataclass(frozen=True)
class Shape:
    flow: dict[str, Any]
    # The baseline's workflow for it, what that is given, and how many calls a run makes.
    kind: str
    given: dict[str, Any] = field(default_factory=dict)
    calls: int = 0
    runs: int = 96


def in_a_row(name: str, methods: list[str], query: str = "", **options: Any) -> Shape:
    steps = [call(number, method, f"{number}{query}", **options) for number, method in enumerate(methods)]
    flow = {"name": name, "steps": steps, "output": "{{ " + steps[-1]["id"] + ".body }}"}
    return Shape(flow, "chain", {"methods": methods, "query": query}, len(methods))


def each(name: str, lanes: int, steps: list[dict[str, Any]]) -> dict[str, Any]:
    items = {"id": "all", "for_each": "{{ input.items }}", "concurrency": lanes, "steps": steps}
    return {"name": name, "steps": [items], "output": "{{ all.results }}"}


BRANCHES = {f"branch{n}": [call(2 * n, "GET", str(n)), call(2 * n + 1, "POST", str(n))] for n in range(4)}
CELLS = {
    "id": "cells",
    "for_each": list(range(8)),
    "steps": [call(0, "POST", "{{ item }}")],
    "output": "{{ call0.body }}",
}
SUBFLOW = {"flow": {"name": "get-and-post", "input": {"url": "{{ input.url }}"}}}
SHAPES = [
    in_a_row("get-and-post", PAIR),
    in_a_row("mixed-100ms", MIXED, "?ms=100"),
    in_a_row("mixed-400ms", MIXED, "?ms=400"),
    Shape(
        {"name": "four-branches", "steps": [{"parallel": BRANCHES}]},
        "loop",
        {"methods": PAIR, "items": [0, 1, 2, 3]},
        8,
    ),
    Shape(loop("eight-items", PAIR), "loop", {"methods": PAIR, "items": list(range(8))}, 16, runs=64),
    Shape(each("nested-loops", 10, [CELLS]), "nested", {"items": list(range(100))}, 800, runs=1),
    Shape(
        each("subflows", 20, [SUBFLOW]), "subflows", {"methods": PAIR, "items": list(range(200))}, 400, runs=1
    ),
    in_a_row(
        "gets-under-a-circuit", ["GET"] * 10, circuit={"name": "shop", "failures": 5, "reset_after": "30s"}
    ),
]


async def cost(stage: Stage, temporal: Client, shape: Shape, name: str, worker: Popen) -> list[float]:
    """The milliseconds of CPU that a run takes in the server, the service and the worker."""
    processes, kind = [*stage.servers, worker], shape.kind if name == "baseline" else shape.flow["name"]
    before = list(map(cpu_seconds, processes))
    await timed(partial(run_workflow, temporal, kind, shape.given | {"url": stage.url}, name), shape.runs, 32)
    # What the server still does after a run's end counts too.
    await asyncio.sleep(0.5)
    stage.check_calls(shape.calls * shape.runs)
    return [1000 * (cpu_seconds(p) - was) / shape.runs for p, was in zip(processes, before, strict=True)]


async def measure(stage: Stage, shapes: list[Shape]) -> None:
    temporal = await Client.connect(stage.address)
    baseline = stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)
    workers = {"catchflow": stage.worker(), "baseline": baseline}
    heading("Shape, ms of CPU a run", *workers)
    for shape in shapes:
        found: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(ROUNDS + 1):
            for name, worker in workers.items():
                found[name].append(sum(await cost(stage, temporal, shape, name, worker)))
        # The first round warms up.
        ours, theirs = (figures[1:] for figures in found.values())
        ratio = statistics.median(theirs) / statistics.median(ours)
        row(shape.flow["name"], spread(ours), f"{spread(theirs)} **{ratio:.1f}x**")


if __name__ == "__main__":
    with staged([shape.flow for shape in SHAPES]) as stage:
        asyncio.run(measure(stage, [shape for shape in SHAPES if shape.flow["name"] in sys.argv] or SHAPES))
