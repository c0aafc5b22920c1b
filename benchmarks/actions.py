"""The actions that Temporal Cloud would bill for a run, by the server's own `action` metric."""

import asyncio
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import httpx
from prometheus_client.parser import text_string_to_metric_families
from temporalio.client import Client

from benchmarks.failures import CONTENDERS, fail, refused
from benchmarks.stage import HERE, Stage, heading, row, run_workflow, staged, timed
from benchmarks.works import WORKS

RUNS = 5
CHOSEN = [work for work in WORKS if not work.name.endswith("-alone") and not work.pages]


def counted(stage: Stage) -> Counter[str]:
    found: Counter[str] = Counter()
    for family in text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{stage.metrics}/metrics").text):
        for sample in family.samples if family.name == "action" else ():
            if sample.labels["namespace"] == "default":
                found[sample.labels["action_type"]] += int(sample.value)
    return found


async def actions(stage: Stage, run: Callable[[], Awaitable[object]], count: int) -> str:
    before = counted(stage)
    await timed(run, count)
    # The server publishes its metrics once a second.
    await asyncio.sleep(1.5)
    found = counted(stage) - before
    return f"{found.total() / count:,.0f}"


async def measure(stage: Stage) -> None:
    stage.write([refused(stage, 1)])
    stage.worker()
    stage.start(sys.executable, HERE / "contenders" / "baseline.py", stage.address)
    temporal = await Client.connect(stage.address)
    # A worker's own start is no part of a run.
    await fail(stage, temporal, "catchflow", 1)
    await asyncio.sleep(1.5)
    heading("Actions a run", *CONTENDERS)
    for work in CHOSEN:
        count, cells = 1 if work.items else RUNS, []
        for name, kind in zip(CONTENDERS, (work.name, work.kind), strict=True):
            run = partial(run_workflow, temporal, kind, work.given(stage.url), name)
            cells.append(await actions(stage, run, count))
            stage.check_calls(work.calls // work.runs * count)
        row(work.name, *cells)
    failing = [partial(fail, stage, temporal, name, 1) for name in CONTENDERS]
    row("a refused POST, and its alert", *[await actions(stage, run, RUNS) for run in failing])


if __name__ == "__main__":
    with staged([work.flow() for work in CHOSEN]) as stage:
        asyncio.run(measure(stage))
