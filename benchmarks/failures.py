"""What failing costs: the time to an alert, many runs failing together, and loops with failing items."""

import asyncio
import sys
from functools import partial
from typing import Any

from temporalio.client import Client

from benchmarks.stage import HERE, ROUNDS, Stage, heading, row, run_workflow, spread, staged, timed
from benchmarks.works import call, loop

ALERTS, TOGETHER, ITEMS = 30, 1000, 2000
CONTENDERS = ("catchflow", "baseline")
NOTIFIERS = (1, 3)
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
    await timed(partial(run_workflow, temporal, kind, given, contender, "failed"), count, count)
    seen = await stage.await_calls((1 + notifiers) * count)
    assert len(seen["alerts"]) == notifiers * count
    return seen


async def alerts(stage: Stage, temporal: Client) -> None:
    delays: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(ALERTS + 1):
        for name in CONTENDERS:
            seen = await fail(stage, temporal, name, 1)
            delays[name].append(1000 * (seen["alerts"][0] - seen["refused"][0]))
    heading("Failures", *CONTENDERS)
    row("From the refusal to its alert, ms", *(spread(found[1:]) for found in delays.values()))
    for notifiers in NOTIFIERS:
        rates: dict[str, list[float]] = {name: [] for name in CONTENDERS}
        for number in range(ROUNDS):
            # Each turn meets a larger database, and the timers that the last one left.
            for name in CONTENDERS if number % 2 else reversed(CONTENDERS):
                seconds = await timed(partial(fail, stage, temporal, name, TOGETHER, notifiers))
                rates[name].append(TOGETHER / seconds)
        row(f"{TOGETHER:,} runs failing together, {notifiers} notified, runs/s", *map(spread, rates.values()))


async def items(stage: Stage, temporal: Client) -> None:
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


async def measure(stage: Stage) -> None:
    stage.write([refused(stage, count) for count in NOTIFIERS])
    stage.worker()
    stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)
    temporal = await Client.connect(stage.address)
    for part in [part for part in (items, alerts) if part.__name__ in sys.argv] or (items, alerts):
        await part(stage, temporal)


if __name__ == "__main__":
    with staged([flow for flow, _ in LOOPS]) as stage:
        asyncio.run(measure(stage))
