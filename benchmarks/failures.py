"""What failing costs: the time to an alert, many runs failing together, and loops with failing items.

Arguments: [items] [alerts] [together]. TOGETHER sets how many runs fail at once.
"""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from temporalio.client import Client

from benchmarks.stage import (
    HERE,
    ROUNDS,
    Stage,
    await_end,
    cpu_seconds,
    heading,
    row,
    run_workflow,
    spread,
    staged,
    start_workflow,
    timed,
)
from benchmarks.works import call, loop
from catchflow.concurrency import in_lanes

T = TypeVar("T")

ALERTS, WARM_UP, ITEMS = 30, 20, 2000
TOGETHER = int(os.environ.get("TOGETHER", "1000"))
# Who start the runs, and wait for none until all are started. A thousand calls at once can time out.
CALLERS = 50
CONTENDERS = ("catchflow", "baseline")
NOTIFIERS = (1, 3)
FIGURES = ("runs/s", "ms of server and worker CPU a run", "alerts sent twice")
# With the calls that each makes for an item.
LOOPS = [
    (loop("none-fail", ["POST"]), 1),
    (loop("a-tenth-refused", ["POST"], "?fail=10", on_item_error="continue"), 1),
    (loop("a-tenth-retried", ["POST"], "?flake=10", {"retry": {"delays": "10ms"}}), 1.1),
]


def refused(stage: Stage, notifiers: int) -> dict[str, Any]:
    notify = [{"http": {"url": f"{stage.url}/alerts?to={number}"}} for number in range(notifiers)]
    steps = [call(0, "POST", "0?fail=1")]
    return {"name": f"refused-{notifiers}", "steps": steps, "on_failure": {"notify": notify}}


async def fail(
    stage: Stage, temporal: Client, contender: str, count: int, notifiers: int = 1
) -> dict[str, list[float]]:
    """Fail so many runs at once, and return when each was refused and each alert arrived."""
    kind = "refused" if contender == "baseline" else f"refused-{notifiers}"
    given = {"url": stage.url, "notifiers": notifiers}
    runs = await in_lanes(lambda _: start_workflow(temporal, kind, given, contender), range(count), CALLERS)
    await in_lanes(partial(await_end, end="failed"), runs, CALLERS)
    seen = await stage.await_calls((1 + notifiers) * count)
    assert len(seen["alerts"]) == notifiers * count
    return seen


async def alerts(stage: Stage, temporal: Client) -> None:
    for name in CONTENDERS:
        serve(stage, name)
    delays: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(ALERTS + 1):
        for name in CONTENDERS:
            seen = await fail(stage, temporal, name, 1)
            delays[name].append(1000 * (seen["alerts"][0] - seen["refused"][0]))
    heading("Failures", *CONTENDERS)
    row("From the refusal to its alert, ms", *(spread(found[1:]) for found in delays.values()))


async def items(stage: Stage, temporal: Client) -> None:
    stage.worker()
    given = {"url": stage.url, "items": list(range(ITEMS))}
    rates: dict[str, list[float]] = {flow["name"]: [] for flow, _ in LOOPS}
    for _ in range(ROUNDS + 1):
        for flow, calls in LOOPS:
            seconds = await timed(partial(run_workflow, temporal, flow["name"], given, "catchflow"))
            rates[flow["name"]].append(ITEMS / seconds)
            stage.check_calls(round(ITEMS * calls))
    heading(f"Loop of {ITEMS:,} POSTs", "items/s")
    for name, found in rates.items():
        row(name, spread(found[1:]))


async def burst(stage: Stage, temporal: Client, contender: str, notifiers: int) -> tuple[float, ...]:
    """The `FIGURES` of one burst, which lasts until the last alert has arrived."""
    processes = stage.servers[0], serve(stage, contender)
    await fail(stage, temporal, contender, WARM_UP, notifiers)
    before = sum(map(cpu_seconds, processes))
    began = time.perf_counter()
    seen = await fail(stage, temporal, contender, TOGETHER, notifiers)
    seconds, cpu = time.perf_counter() - began, sum(map(cpu_seconds, processes)) - before
    return TOGETHER / seconds, 1000 * cpu / TOGETHER, len(seen["repeats"])


def together() -> None:
    heading(f"{TOGETHER:,} runs failing together", *CONTENDERS)
    for notifiers in NOTIFIERS:
        turns: dict[str, list[tuple[float, ...]]] = {name: [] for name in CONTENDERS}
        for _ in range(ROUNDS):
            # Each on a new server, or it would pay for the timers and the copying that the last one left.
            for name in CONTENDERS:
                turns[name].append(on_stage(partial(burst, contender=name, notifiers=notifiers)))
        for place, unit in enumerate(FIGURES):
            cells = (spread([turn[place] for turn in found]) for found in turns.values())
            row(f"{notifiers} notified, {unit}", *cells)


def serve(stage: Stage, contender: str) -> subprocess.Popen:
    if contender == "catchflow":
        return stage.worker()
    return stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)


def on_stage(measure: Callable[[Stage, Client], Awaitable[T]]) -> T:
    """Take a measurement on servers of its own."""

    async def connected(stage: Stage) -> T:
        return await measure(stage, await Client.connect(stage.address))

    with staged([flow for flow, _ in LOOPS]) as stage:
        stage.write([refused(stage, count) for count in NOTIFIERS])
        return asyncio.run(connected(stage))


if __name__ == "__main__":
    parts = {"items": partial(on_stage, items), "alerts": partial(on_stage, alerts), "together": together}
    for name in sys.argv[1:] or parts:
        parts[name]()
