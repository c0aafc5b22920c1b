"""Time and memory of large loops, their resume and dead letters, at a size and at ten times it.

Usage: scale.py [ITEMS ...]
"""

import asyncio
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx
from stage import Stage, staged

import catchflow


def loop(name: str, methods: list[str], fail_every: int = 0, **options: Any) -> dict[str, Any]:
    url = "{{ input.url }}/{{ item }}" + (f"?fail={fail_every}" if fail_every else "")
    steps = [{"id": f"call{n}", "http": {"method": method, "url": url}} for n, method in enumerate(methods)]
    step = {"id": "all", "for_each": "{{ input.items }}", "concurrency": 20, "steps": steps, **options}
    return {"name": name, "steps": [step], "output": "{{ all.total }}"}


FLOWS = [
    loop("one-get", ["GET"]),
    loop("one-post", ["POST"]),
    loop("three-steps", ["GET", "GET", "POST"]),
    loop("a-tenth-fail", ["POST"], 10, on_item_error="continue"),
    loop("a-tenth-dead", ["POST"], 10, on_item_error="dead_letter"),
]


def command(*args: str) -> float:
    began = time.perf_counter()
    result = subprocess.run([sys.executable, "-m", "catchflow", *args], capture_output=True, text=True)
    assert result.returncode < 2 and "Traceback" not in result.stderr, result.stderr
    return time.perf_counter() - began


async def measure(stage: Stage, flow: dict[str, Any], count: int) -> None:
    name, worker = flow["name"], stage.worker()

    def row(what: str, seconds: float, calls: int) -> None:
        received = httpx.get(f"{stage.url}/calls").json()
        assert received == calls, f"{what} made {received} of {calls} calls"
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[0]) // 1024
        print(f"| {what} | {count:,} | {seconds:.1f} s | {peak} MB |", flush=True)

    async with catchflow.connect() as client:
        await client.wait(await client.start(name, {"url": stage.url, "items": []}))
        began = time.perf_counter()
        record = await client.wait(await client.start(name, {"url": stage.url, "items": list(range(count))}))
    assert record["output"] == count, record["error"]
    row(name, time.perf_counter() - began, count * len(flow["steps"][0]["steps"]))
    if name == "a-tenth-fail":
        row("  then `resume --step`", command("resume", record["id"], "--step", "all"), count // 10)
    if name == "a-tenth-dead":
        row("  then `dlq list`", command("dlq", "list"), 0)
        row("  then `dlq list --json`", command("dlq", "list", "--json"), 0)
        row("  then `dlq replay --all`", command("dlq", "replay", "--all", "--yes"), count // 10)
        row("  then `dlq discard --all`", command("dlq", "discard", "--all", "--yes"), 0)
    worker.terminate()
    worker.wait()


if __name__ == "__main__":
    with staged(FLOWS) as stage:
        print("| Work | Items | Time | The worker's peak memory |\n|---|---|---|---|")
        for count in map(int, sys.argv[1:] or (10_000, 100_000)):
            for flow in FLOWS:
                asyncio.run(measure(stage, flow, count))
