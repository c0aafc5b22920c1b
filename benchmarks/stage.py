"""What the benchmarks run on: a Temporal server tuned as the embedded one is, and the counting service."""

import asyncio
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import aiohttp
import psutil
from temporalio.client import Client, WorkflowHandle, WorkflowHistoryEventFilterType

from catchflow.hosting import supervisor

HERE = Path(__file__).parent
CATCHFLOW = (sys.executable, "-m", "catchflow")
ROUNDS = int(os.environ.get("ROUNDS", "3"))


@dataclass
class Stage:
    folder: Path
    address: str
    url: str
    processes: ExitStack
    # The port of the server's own metrics.
    metrics: int
    # Temporal's server, and the service.
    servers: list[subprocess.Popen] = field(default_factory=list)

    def start(self, *command: Any, **options: Any) -> subprocess.Popen:
        output = None if os.environ.get("VERBOSE") else subprocess.DEVNULL
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        self.processes.callback(process.wait)
        self.processes.callback(process.kill)
        return process

    def worker(self, project: str = "flows") -> subprocess.Popen:
        return self.start(*CATCHFLOW, "worker", self.folder / project)

    def write(self, flows: list[dict[str, Any]], project: str = "flows") -> Path:
        (folder := self.folder / project).mkdir(exist_ok=True)
        for flow in flows:
            (folder / f"{flow['name']}.json").write_text(json.dumps(flow))
        return folder

    def check_calls(self, wanted: int) -> dict[str, Any]:
        """Returns the times that the service noted, and has it count afresh."""
        with urlopen(f"{self.url}/reset") as answer:
            seen = json.load(answer)
        assert seen["calls"] == wanted, f"the service received {seen['calls']} of {wanted} calls"
        return seen

    async def await_calls(self, wanted: int) -> dict[str, Any]:
        async with asyncio.timeout(600), aiohttp.ClientSession() as http:
            while await (await http.get(f"{self.url}/calls")).json() < wanted:
                await asyncio.sleep(0.02)
        return self.check_calls(wanted)


@contextmanager
def staged(flows: list[dict[str, Any]], settings: dict[str, Any] | None = None) -> Iterator[Stage]:
    """Also points this process's settings, and so its children's, at the server."""
    port, ui, service, metrics = (supervisor.free_port() for _ in range(4))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        stage = Stage(Path(scratch), f"127.0.0.1:{port}", f"http://127.0.0.1:{service}", processes, metrics)
        os.environ.update(
            TEMPORAL_ADDRESS=stage.address, CATCHFLOW_STORE=f"{scratch}/store", CATCHFLOW_HOME=scratch
        )
        stage.write(flows)
        temporal = supervisor.command("temporal", stage.folder / "temporal.db", port, ui, settings)
        stage.servers = [
            stage.start(*temporal, "--metrics-port", metrics),
            stage.start(sys.executable, HERE / "service.py", service),
        ]
        await_port(port)
        time.sleep(2)
        yield stage


def command(*args: Any, **options: Any) -> float:
    """The seconds that a `catchflow` command takes, from start to exit."""
    began = time.perf_counter()
    result = subprocess.run([*CATCHFLOW, *map(str, args)], capture_output=True, text=True, **options)
    assert result.returncode < 2 and "Traceback" not in result.stderr, result.stderr
    return time.perf_counter() - began


def cpu_seconds(process: subprocess.Popen) -> float:
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def megabytes(process: subprocess.Popen, figure: str = "VmHWM") -> int:
    """By default, the most memory that a process has had."""
    return int(re.findall(rf"{figure}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) // 1024


def await_port(port: int) -> None:
    deadline = time.monotonic() + 60
    while not supervisor.listens(port):
        assert time.monotonic() < deadline, f"nothing listens on {port}; set VERBOSE=1 to see why"
        time.sleep(0.1)


async def run_workflow(temporal: Client, kind: str, given: Any, task_queue: str) -> None:
    await await_end(await start_workflow(temporal, kind, given, task_queue))


async def start_workflow(temporal: Client, kind: str, given: Any, task_queue: str) -> WorkflowHandle:
    return await temporal.start_workflow(kind, given, id=uuid.uuid4().hex, task_queue=task_queue)


async def await_end(run: WorkflowHandle, end: str = "completed") -> None:
    """Waits without decoding the result, so that the driver costs each contender the same."""
    close = WorkflowHistoryEventFilterType.CLOSE_EVENT
    while True:
        # A handle from a start asks for the newest execution each time.
        event = await anext(run.fetch_history_events(wait_new_event=True, event_filter_type=close))
        if not event.HasField("workflow_execution_continued_as_new_event_attributes"):
            break
    assert event.HasField(f"workflow_execution_{end}_event_attributes"), event


async def timed(one: Callable[[], Awaitable[Any]], count: int = 1, at_once: int = 1) -> float:
    """The seconds that `count` calls take in all."""
    left, began = iter(range(count)), time.perf_counter()

    async def lane() -> None:
        for _ in left:
            await one()

    await asyncio.gather(*(lane() for _ in range(at_once)))
    return time.perf_counter() - began


def spread(figures: list[float]) -> str:
    """The median and the range."""
    digits = 0 if statistics.median(figures) >= 100 else 1
    return "{0:,.{3}f} ({1:,.{3}f} to {2:,.{3}f})".format(
        statistics.median(figures), min(figures), max(figures), digits
    )


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells: str) -> None:
    version = subprocess.check_output(["temporal", "--version"], text=True).strip()
    print(f"\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {version}\n")
    row(*cells)
    print("|---" * len(cells) + "|")
