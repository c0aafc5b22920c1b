"""Times the list of incidents, with 10,000 unresolved runs of three causes.

It reads only Temporal's visibility table and the store's index, so 100 real runs are copied there.
The server has Temporal's default limit of ten visibility calls a second.
`python -m benchmarks.incidents 500` takes another number of runs, in whole hundreds from 200.
"""

import asyncio
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx

import catchflow
from benchmarks.stage import CATCHFLOW, Stage, await_port, command, heading, row, spread, staged, timed
from catchflow.history import failures
from catchflow.history.kept import index
from catchflow.hosting.supervisor import free_port
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal import visibility
from catchflow.temporal.protocol import TASK_QUEUE

REAL_RUNS, LOADS = 100, 5
FLOW = {
    "name": "order",
    "steps": [
        {"id": f"check{n}", "validate": {"value": "{{ input.n % 3 }}", "schema": {"not": {"const": n}}}}
        for n in range(3)
    ],
}


def copy_runs(database: Path, runs: int) -> None:
    """The copies are older, so that each incident's sample is a real run."""
    with closing(sqlite3.connect(database, timeout=60)) as db, db:
        table = "executions_visibility"
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
        earlier = "datetime({0}, -(copy * 200) || ' seconds') || substr({0}, 20)"
        changed = {name: earlier.format(name) for name in ("start_time", "close_time")}
        changed |= {
            "run_id": "printf('%08x', copy) || substr(run_id, 9)",
            "workflow_id": "workflow_id || copy",
        }
        db.execute(
            "WITH RECURSIVE copies(copy) AS (SELECT 1 UNION SELECT copy + 1 FROM copies WHERE copy < ?) "
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(changed.get(c, c) for c in columns)} "
            f"FROM {table}, copies WHERE workflow_type_name = 'order'",
            [runs // REAL_RUNS - 1],
        )


async def report(client: catchflow.Client, http: httpx.AsyncClient, title: str, runs: int) -> None:
    async def listed() -> None:
        assert sum(incident["count"] for incident in await client.incidents()) == runs

    async def page() -> None:
        assert f"{runs:,} unresolved failures" in (await http.get("/")).text

    ways = (partial(timed, listed), partial(timed, page), partial(asyncio.to_thread, command, "incidents"))
    figures = []
    for way in ways:
        times = []
        for _ in range(LOADS):
            # As a person would, and so that one load doesn't spend the next one's visibility calls.
            await asyncio.sleep(2)
            times.append(1000 * await way())
        figures.append(spread(times))
    row(title, *figures)


async def measure(stage: Stage, runs: int) -> None:
    worker, port = stage.worker(), free_port()
    stage.start(*CATCHFLOW, "serve", stage.folder / "flows", "--no-worker", "--port", port)
    await_port(port)
    async with (
        catchflow.connect() as client,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http,
    ):
        for n in range(REAL_RUNS):
            await client.ended(await client.start("order", {"n": n}))
        worker.kill()
        time.sleep(1)
        copy_runs(stage.folder / "temporal.db", runs)
        shutil.rmtree(stage.folder / "store" / "halted", ignore_errors=True)
        heading(f"{runs:,} unresolved runs, ms", "Python client", "Console's page", "Command, with its start")
        await report(client, http, "Only in Temporal: no store, or not yet copied", runs)
        temporal = client.cluster.temporal
        kept = KeptRuns.of(temporal)
        assert kept
        for run in await failures.diagnosed(
            temporal, await visibility.listed(temporal, failures.query(TASK_QUEUE))
        ):
            await index.add(kept, TASK_QUEUE, run)
        await index.mark_complete(kept, TASK_QUEUE, time.time())
        await report(client, http, "Kept in the store", runs)


if __name__ == "__main__":
    wanted = int(sys.argv[1]) if sys.argv[1:] else 10_000
    if wanted % REAL_RUNS or wanted < 2 * REAL_RUNS:
        sys.exit(f"The number of runs is a multiple of {REAL_RUNS}, from {2 * REAL_RUNS}; found {wanted}.")
    with staged([FLOW], settings={"frontend.namespaceRPS.visibility": 10}) as stage:
        asyncio.run(measure(stage, wanted))
