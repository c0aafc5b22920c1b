"""Times Catchflow and the baseline in turns, on one server and one service. Usage: run.py [WORK ...]"""

import asyncio
import os
import statistics
import sys
import time
import uuid
from dataclasses import dataclass
from typing import Any

import httpx
from stage import HERE, staged
from temporalio.client import Client, WorkflowHistoryEventFilterType

ROUNDS = int(os.environ.get("ROUNDS", "5"))


@dataclass(frozen=True)
class Work:
    name: str
    methods: list[str]
    runs: int = 1
    at_once: int = 1
    items: int = 0

    @property
    def calls(self) -> int:
        return self.runs * len(self.methods) * (self.items or 1)

    def flow(self) -> dict[str, Any]:
        steps = [
            {
                "id": f"call{number}",
                "http": {
                    "method": method,
                    "url": "{{ input.url }}/" + ("{{ item }}" if self.items else str(number)),
                }
                | ({"json": {"n": 1}} if method == "POST" else {}),
            }
            for number, method in enumerate(self.methods)
        ]
        output = "{{ " + steps[-1]["id"] + ".body }}"
        if not self.items:
            return {"name": self.name, "steps": steps, "output": output}
        loop = {
            "id": "all",
            "for_each": "{{ input.items }}",
            "concurrency": 20,
            "steps": steps,
            "output": output,
        }
        return {"name": self.name, "steps": [loop], "output": "{{ all.results }}"}


WORK = [
    Work("ten-gets", ["GET"] * 10, runs=128, at_once=32),
    Work("ten-gets-alone", ["GET"] * 10, runs=20),
    Work("eight-gets-two-posts", (["GET"] * 4 + ["POST"]) * 2, runs=128, at_once=32),
    Work("ten-posts", ["POST"] * 10, runs=64, at_once=32),
    Work("loop-of-gets", ["GET"], items=2000),
    Work("loop-of-posts", ["POST"], items=2000),
    Work("loop-of-three-steps", ["GET", "GET", "POST"], items=600),
]


async def rate(client: Client, contender: str, work: Work, url: str) -> float:
    """Runs a second, or for a loop, items a second."""
    kind = work.name if contender == "catchflow" else "loop" if work.items else "chain"
    given = {"url": url, "methods": work.methods, "items": list(range(work.items))}
    slots = asyncio.Semaphore(work.at_once)

    async def one() -> None:
        async with slots:
            run = await client.start_workflow(kind, given, id=uuid.uuid4().hex, task_queue=contender)
            close = WorkflowHistoryEventFilterType.CLOSE_EVENT
            event = await anext(run.fetch_history_events(wait_new_event=True, event_filter_type=close))
            assert event.HasField("workflow_execution_completed_event_attributes"), event

    began = time.perf_counter()
    await asyncio.gather(*(one() for _ in range(work.runs)))
    elapsed = time.perf_counter() - began
    received = httpx.get(f"{url}/calls").json()
    assert received == work.calls, f"{contender} made {received} of {work.calls} calls"
    return work.runs * (work.items or 1) / elapsed


async def measure(address: str, url: str, chosen: list[Work]) -> None:
    client = await Client.connect(address)
    print("| Work | Baseline | Catchflow | Ratio |\n|---|---|---|---|")
    for work in chosen:
        rates: dict[str, list[float]] = {"baseline": [], "catchflow": []}
        # The first round warms up, and is not counted.
        for _ in range(ROUNDS + 1):
            for contender, found in rates.items():
                found.append(await rate(client, contender, work, url))
        medians = [statistics.median(found[1:]) for found in rates.values()]
        unit = "items/s" if work.items else "runs/s"
        cells = [
            f"{median:,.1f} ({min(found[1:]):,.1f} to {max(found[1:]):,.1f})"
            for median, found in zip(medians, rates.values(), strict=True)
        ]
        print(f"| {work.name}, {unit} | {' | '.join(cells)} | {medians[1] / medians[0]:.1f}x |", flush=True)


def main() -> None:
    chosen = [work for work in WORK if work.name in sys.argv[1:] or not sys.argv[1:]]
    with staged([work.flow() for work in chosen]) as stage:
        stage.start(sys.executable, HERE / "baseline.py", stage.address)
        stage.worker()
        asyncio.run(measure(stage.address, stage.url, chosen))


if __name__ == "__main__":
    main()
