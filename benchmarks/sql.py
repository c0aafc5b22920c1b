"""How fast a list of rows goes into a database through `sql`, and through the driver alone.

Arguments: [ROWS]
"""

import asyncio
import json
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from typing import Any

import catchflow
from benchmarks.stage import ROUNDS, Stage, heading, row, spread, staged
from tests.support.postgres import Postgres

TABLE = "create table orders (id integer primary key, customer text, total numeric, placed_at timestamptz)"
INSERT = "insert into orders values (:id, :customer, :total, :placed_at)"
PYFORMAT = "insert into orders values (%(id)s, %(customer)s, %(total)s, %(placed_at)s)"


def flow(connection: str) -> dict[str, Any]:
    insert = {"connection": connection, "execute": INSERT, "with": "{{ input.rows }}"}
    return {"name": connection, "steps": [{"id": "insert", "sql": insert}]}


def orders(count: int) -> list[dict[str, Any]]:
    at = "2026-03-01T09:30:00Z"
    return [{"id": n, "customer": f"customer {n}", "total": n + 0.25, "placed_at": at} for n in range(count)]


def by_driver(own: Any, rows: list[dict[str, Any]]) -> float:
    """Time one `executemany` and its commit, on a connection that is open, with the rows in memory."""
    is_sqlite = isinstance(own, sqlite3.Connection)
    rows = rows if is_sqlite else [each | {"total": Decimal(repr(each["total"]))} for each in rows]
    began = time.perf_counter()
    own.execute("begin")
    own.cursor().executemany(INSERT if is_sqlite else PYFORMAT, rows)
    own.commit()
    return time.perf_counter() - began


async def by_flow(client: catchflow.Client, name: str, rows: list[dict[str, Any]]) -> tuple[float, float]:
    """Time the step's attempt, and all of the run, which first takes its input through the object store."""
    began = time.perf_counter()
    record = await client.wait(await client.start(name, {"rows": rows}))
    whole = time.perf_counter() - began
    assert record["output"] == {"count": len(rows)}, record["error"]
    (made,) = record["steps"][0]["attempt_history"]
    took = datetime.fromisoformat(made["ended_at"]) - datetime.fromisoformat(made["started_at"])
    return took.total_seconds(), whole


async def measure(stage: Stage, postgres: Postgres, rows: list[dict[str, Any]]) -> None:
    connections = {"postgresql": postgres.url("postgres"), "sqlite": "sqlite:///shop.db"}
    (stage.folder / "flows/catchflow.json").write_text(json.dumps({"connections": connections}))
    stage.worker()
    heading(f"{len(rows):,} rows, in ms", "The driver alone", "The step", "The whole run")
    databases = {
        "postgresql": postgres.connect(),
        "sqlite": sqlite3.connect(stage.folder / "flows/shop.db", isolation_level=None),
    }
    async with catchflow.connect() as client:
        for name, own in databases.items():
            rounds = []
            with closing(own):
                for _ in range(ROUNDS + 1):
                    own.execute(TABLE)
                    alone = by_driver(own, rows)
                    own.execute("drop table orders")
                    own.execute(TABLE)
                    rounds.append([1000 * seconds for seconds in (alone, *await by_flow(client, name, rows))])
                    own.execute("drop table orders")
            # The first round warms up.
            driver, *ours = map(list, zip(*rounds[1:], strict=True))
            speeds = (statistics.median(driver) / statistics.median(each) for each in ours)
            row(
                name,
                spread(driver),
                *(f"{spread(ms)} **{x:.2f}x**" for ms, x in zip(ours, speeds, strict=True)),
            )


if __name__ == "__main__":
    with staged([flow("postgresql"), flow("sqlite")]) as stage, Postgres(fsync="on") as server:
        asyncio.run(measure(stage, server, orders(int(sys.argv[1]) if sys.argv[1:] else 100_000)))
