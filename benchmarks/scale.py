"""Time and memory of large loops, their resume and dead letters, and of many rounds, each on a new worker.

Arguments: [ITEMS ...] [LOOP ...]
"""

import asyncio
import sys
import time
from typing import Any

import catchflow
from benchmarks.stage import Stage, command, heading, megabytes, row, staged
from benchmarks.works import loop, paging

LOOPS = [
    loop("one-get", ["GET"]),
    loop("one-post", ["POST"]),
    loop("three-steps", ["GET", "GET", "POST"]),
    loop("a-tenth-fail", ["POST"], "?fail=10", on_item_error="continue"),
    loop("a-tenth-dead", ["POST"], "?fail=10", on_item_error="dead_letter"),
    loop("large-answers", ["POST"], "?bytes=100000"),
]
PAGING = paging("paging")
# It has 3 items for each 100 of the others. It then fails, and so does its resume.
LARGE = LOOPS[-1]
LARGE["steps"].append({"if": "{{ input.items is not empty }}", "then": [{"fail": "Not today."}]})


async def measure(stage: Stage, flow: dict[str, Any], count: int) -> None:
    name, worker = flow["name"], stage.worker()

    def report(what: str, seconds: float, calls: int) -> None:
        stage.check_calls(calls)
        row(what, f"{count:,}", f"{seconds:.1f} s", f"{megabytes(worker)} MB")

    async with catchflow.connect() as client:
        await client.wait(await client.start(name, {"url": stage.url, "items": [], "pages": 1}))
        if flow is PAGING:
            stage.check_calls(1)
        given = {"pages": count} if flow is PAGING else {"items": list(range(count))}
        began = time.perf_counter()
        record = await client.wait(await client.start(name, {"url": stage.url} | given))
    first = record["steps"][0]
    assert (first["rounds"] if flow is PAGING else first["progress"]["done"]) == count, record["error"]
    report(name, time.perf_counter() - began, count * len(flow["steps"][0]["steps"]))
    if name == "a-tenth-fail":
        report("… then `resume --step`", command("resume", record["id"], "--step", "all"), count // 10)
    if flow is LARGE:
        report("… then `resume`", command("resume", record["id"]), 0)
    if name == "a-tenth-dead":
        report("… then `dlq list --json`", command("dlq", "list", "--json"), 0)
        report("… then `dlq replay --all`", command("dlq", "replay", "--all", "--yes"), count // 10)
        report("… then `dlq discard --all`", command("dlq", "discard", "--all", "--yes"), 0)
    worker.terminate()
    worker.wait()


def main() -> None:
    chosen = [flow for flow in (*LOOPS, PAGING) if flow["name"] in sys.argv] or [*LOOPS, PAGING]
    for flow in chosen:
        # Each item keeps its whole response, as it does by default.
        del flow["steps"][0]["output"]
        flow["output"] = "{{ all.rounds }}" if flow is PAGING else "{{ all.total }}"
    with staged(chosen) as stage:
        heading("Work", "Items", "Time", "The worker's peak memory")
        for count in [int(word) for word in sys.argv if word.isdecimal()] or (10_000, 100_000):
            for flow in chosen:
                asyncio.run(measure(stage, flow, count * 3 // 100 if flow is LARGE else count))


if __name__ == "__main__":
    main()
