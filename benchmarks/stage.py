"""What the benchmarks run on: a Temporal server tuned as the embedded one is, and the counting service."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from catchflow.temporal import supervisor

HERE = Path(__file__).parent


@dataclass
class Stage:
    folder: Path
    address: str
    url: str
    processes: ExitStack

    def start(self, *command: Any) -> subprocess.Popen:
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.processes.callback(process.wait)
        self.processes.callback(process.kill)
        return process

    def worker(self) -> subprocess.Popen:
        return self.start(sys.executable, "-m", "catchflow", "worker", self.folder / "flows")


@contextmanager
def staged(flows: list[dict[str, Any]]) -> Iterator[Stage]:
    """Also points this process's settings, and so its children's, at the server."""
    port, ui, service = (supervisor.free_port() for _ in range(3))
    binary = shutil.which("temporal") or "temporal"
    version = subprocess.check_output([binary, "--version"], text=True).strip()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {version}\n")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        folder = Path(scratch)
        stage = Stage(folder, f"127.0.0.1:{port}", f"http://127.0.0.1:{service}", processes)
        os.environ.update(
            TEMPORAL_ADDRESS=stage.address, CATCHFLOW_STORE=str(folder / "store"), CATCHFLOW_HOME=scratch
        )
        (folder / "flows").mkdir()
        for flow in flows:
            (folder / "flows" / f"{flow['name']}.json").write_text(json.dumps(flow))
        stage.start(*supervisor.command(binary, folder / "temporal.db", port, ui))
        stage.start(sys.executable, HERE / "service.py", service)
        while not supervisor.listens(port):
            time.sleep(0.1)
        time.sleep(2)
        yield stage
