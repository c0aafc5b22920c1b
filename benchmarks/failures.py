"""What failing costs: the time to an alert, many runs failing together, and loops with failing items."""

import asyncio
import sys
from functools import partial

from temporalio.client import Client

from benchmarks.stage import HERE, ROUNDS, Stage, heading, row, run_workflow, spread, staged, timed
from benchmarks.works import call, loop

ALERTS, TOGETHER, ITEMS = 30, 1000, 2000
CONTENDERS = ("catchflow", "baseline")
# With the calls that each makes for an item.
LOOPS = [
    (loop("none-fail", ["POST"]), 1),
    (loop("a-tenth-refused", ["POST"], "?fail=10", on_item_error="continue"), 1),
    (loop("a-tenth-retried", ["POST"], "?flake=10", {"retry": {"delays": "10ms"}}), 1.1),
]


async def fail(stage: Stage, temporal: Client, contender: str, count: int) -> dict[str, list[float]]:
    """Fail so many runs at once, and return when each was refused and each alert arrived."""
    await timed(
        lambda: run_workflow(temporal, "refused", {"url": stage.url}, contender, "failed"), count, count
    )
    seen = await stage.await_calls(2 * count)
    assert len(seen["alerts"]) == count
    return seen


async def alerts(stage: Stage, temporal: Client) -> None:
    delays, rates = ({name: [] for name in CONTENDERS} for _ in range(2))
    for _ in range(ALERTS + 1):
        for name in CONTENDERS:
            seen = await fail(stage, temporal, name, 1)
            delays[name].append(1000 * (seen["alerts"][0] - seen["refused"][0]))
    heading("Failures", *CONTENDERS)
    row("From the refusal to its alert, ms", *(spread(found[1:]) for found in delays.values()))
    for number in range(ROUNDS):
        # Each turn meets a larger database, and the timers that the last one left.
        for name in CONTENDERS if number % 2 else reversed(CONTENDERS):
            rates[name].append(TOGETHER / await timed(partial(fail, stage, temporal, name, TOGETHER)))
    row(f"{TOGETHER:,} runs failing together, alerts/s", *map(spread, rates.values()))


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
    notify = [{"http": {"url": f"{stage.url}/alerts"}}]
    stage.write(
        [{"name": "refused", "steps": [call(0, "POST", "0?fail=1")], "on_failure": {"notify": notify}}]
    )
    stage.worker()
    stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)
    temporal = await Client.connect(stage.address)
    for part in [part for part in (items, alerts) if part.__name__ in sys.argv] or (items, alerts):
        await part(stage, temporal)


if __name__ == "__main__":
    with staged([flow for flow, _ in LOOPS]) as stage:
        asyncio.run(measure(stage))
