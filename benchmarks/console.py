"""Times the console's pages in Chromium, with 20,000 runs stored and a run of 100,000 items.

Lists and statistics read only Temporal's visibility table, so 100 real runs are copied there until it has
20,000. The server has Temporal's default limit of ten visibility calls a second.
"""

import shutil
import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

import httpx
from playwright.sync_api import Page, sync_playwright

from benchmarks.stage import CATCHFLOW, await_port, heading, staged
from catchflow.hosting.supervisor import free_port

RUNS, REAL_RUNS, ITEMS, LOADS = 20_000, 100, 100_000, 5
FLOWS = {
    "order": """
        name: order
        steps:
          - {id: check, validate: {value: "{{ input.n % 10 }}", schema: {minimum: 1}}, on_error: continue}
          - {id: send, validate: {value: "{{ input.n % 10 }}", schema: {maximum: 8}}}
    """,
    "batch": """
        name: batch
        steps:
          - id: each
            for_each: "{{ input.items }}"
            concurrency: 20
            on_item_error: continue
            steps: [{id: check, validate: {value: "{{ item }}", schema: {pattern: "[1-9].$|.[1-9]$"}}}]
    """,
}


def copy_runs(database: Path) -> None:
    """Spread the copies over the last 22 hours. Each keeps its workflow's id, so that its page exists."""
    with closing(sqlite3.connect(database, timeout=60)) as db, db:
        table = "executions_visibility"
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
        earlier = "datetime({}, -(copy * 400) || ' seconds') || substr({}, 20)"
        changed = {name: earlier.format(name, name) for name in ("start_time", "close_time")}
        values = ", ".join((changed | {"run_id": "run_id || copy"}).get(name, name) for name in columns)
        db.execute(
            f"WITH RECURSIVE copies(copy) AS (SELECT 1 UNION SELECT copy + 1 FROM copies WHERE copy < ?) "
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {values} FROM {table}, copies "
            "WHERE workflow_type_name = 'order'",
            [RUNS // REAL_RUNS - 1],
        )


def report(page: Page, title: str, address: str, loads: int = LOADS) -> None:
    times = []
    for _ in range(loads):
        # As a person would, and so that one load doesn't spend the next one's visibility calls.
        time.sleep(1)
        answer = page.goto(address)
        assert answer and answer.ok, address
        times.append(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
    print(f"| {title} | {statistics.median(times):,.0f} ms | {max(times):,.0f} ms |", flush=True)


def measure(http: httpx.Client, page: Page, database: Path) -> None:
    for n in range(REAL_RUNS):
        http.post("/api/flows/order/runs?wait=true", json={"input": {"n": n}}).raise_for_status()
    time.sleep(1)
    copy_runs(database)
    page.goto("/flows")
    heading("Page", "Median", "Slowest")
    report(page, "Dashboard, first load after a start", "/dashboard", loads=1)
    began = time.monotonic()
    page.get_by_text(f"Runs ended {RUNS:,}").wait_for(timeout=120_000)
    filled = time.monotonic() - began
    report(page, "Dashboard", "/dashboard")
    report(page, "The runs behind a figure", "/failures?code=invalid_input")
    report(page, "Runs", "/runs")
    report(page, "Runs, filtered by status and code", "/runs?status=failed&code=invalid_input")
    items = [f"https://example.com/pages/{n:06}" for n in range(ITEMS)]
    run = http.post("/api/flows/batch/runs", json={"input": {"items": items}}).json()["id"]
    report(page, f"A run of {ITEMS:,} items, while it runs", f"/runs/{run}", loads=3)
    was_running = page.locator("h1 .badge").inner_text() == "Running"
    page.get_by_text("Completed, with errors").wait_for(timeout=600_000)
    report(page, f"A run of {ITEMS:,} items, ended", f"/runs/{run}")
    print(f"\nThe first dashboard had all runs after {filled:.0f} s more.")
    print(f"The large run was {'still' if was_running else 'no longer'} running at its third load.")


def main() -> None:
    web = free_port()
    url = f"http://127.0.0.1:{web}"
    with (
        staged([], settings={"frontend.namespaceRPS.visibility": 10}) as stage,
        sync_playwright() as playwright,
    ):
        for name, text in FLOWS.items():
            (stage.folder / "flows" / f"{name}.yaml").write_text(text)
        stage.worker()
        stage.start(*CATCHFLOW, "serve", stage.folder / "flows", "--no-worker", "--port", web)
        await_port(web)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
            measure(http, browser.new_page(base_url=url), stage.folder / "temporal.db")


if __name__ == "__main__":
    main()
