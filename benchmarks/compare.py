"""Times every contender in turns, on one machine and one service.

Arguments: [WORK ...] [CONTENDER ...] [instant | slow]
"""

import asyncio
import statistics
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import aiohttp
from temporalio.client import Client

from benchmarks import peers
from benchmarks.stage import HERE, ROUNDS, Stage, heading, row, run_workflow, spread, staged, timed
from benchmarks.works import WORKS, Work

CONTENDERS = ["catchflow", "baseline", "tuned", "dbos", "restate"]
CAN_PAGE = ("catchflow", "baseline")
SERVICES = {"instant": "an instant service", "slow": "a service that takes 100 ms"}
Run = Callable[[Work], Awaitable[None]]


def started(name: str, stage: Stage, temporal: Client, http: aiohttp.ClientSession) -> Run:
    """Start a contender, and return how to have it do one run."""
    if name == "catchflow":
        stage.worker()
        return lambda work: run_workflow(temporal, work.name, work.given(stage.url), name)
    if name in ("baseline", "tuned"):
        stage.start(sys.executable, HERE / "contenders" / f"{name}.py", stage.address)
        return lambda work: run_workflow(temporal, work.kind, work.given(stage.url), name)
    url = getattr(peers, name)(stage)

    async def run(work: Work) -> None:
        async with http.post(f"{url}/{work.kind}", json=work.given(stage.url)) as response:
            assert response.ok, await response.text()
            await response.read()

    return run


async def measure(stage: Stage, works: list[Work], names: list[str]) -> None:
    temporal = await Client.connect(stage.address)
    async with aiohttp.ClientSession() as http:
        runs = {name: started(name, stage, temporal, http) for name in names}
        for service in [name for name in SERVICES if name in sys.argv] or SERVICES:
            heading(f"Work, with {SERVICES[service]}", *names)
            for work in works:
                await take_turns(stage, work.slowed() if service == "slow" else work, runs)


async def take_turns(stage: Stage, work: Work, runs: dict[str, Run]) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    able = {name: run for name, run in runs.items() if not work.pages or name in CAN_PAGE}
    # Thousands of pages take the baseline over a minute.
    for turn in (work.warm_up(), *[work] * (1 if work.pages > 1000 else ROUNDS)):
        for name, run in able.items():
            seconds[name].append(await timed(partial(run, turn), turn.runs, turn.at_once))
            stage.check_calls(turn.calls)
            # What a server still does after a run's end must not slow the next contender.
            await asyncio.sleep(0.3)
    report(work, [found[1:] for found in seconds.values()])


def report(work: Work, seconds: list[list[float]]) -> None:
    parts = work.items or work.pages
    is_latency = work.at_once == 1 and not parts
    unit = "ms a run" if is_latency else "items/s" if work.items else "pages/s" if work.pages else "runs/s"
    cells = []
    for found in seconds:
        if not found:
            cells.append("not measured")
            continue
        figures = [1000 * s / work.runs if is_latency else work.runs * (parts or 1) / s for s in found]
        ratio = statistics.median(found) / statistics.median(seconds[0])
        cells.append(spread(figures) + (f" **{ratio:.1f}x**" if found is not seconds[0] else ""))
    row(f"{work.name}, {unit}", *cells)


def main() -> None:
    works = [work for work in WORKS if work.name in sys.argv] or WORKS
    names = [name for name in CONTENDERS if name in sys.argv] or CONTENDERS
    if "restate" in names and not peers.RESTATE.exists():
        print("Restate is left out: it is not installed.")
        names.remove("restate")
    with staged([work.flow() for work in works]) as stage:
        asyncio.run(measure(stage, works, names))


if __name__ == "__main__":
    main()
