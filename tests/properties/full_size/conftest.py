"""The stated limits at their real size: `pytest tests/properties/full_size/*.py`.

They take minutes, so the files are not named test_*, and `make test` passes them over.
"""

import asyncio
import re
from pathlib import Path

import psutil
import pytest

from tests.properties.limits import cap
from tests.support.waiting import until

_used = []


@pytest.fixture
def capped(flows, request):
    """Caps a process of the test's. When the test ends, it must still be alive."""
    processes = []

    def capped(process, **caps):
        cap(process.pid, **{"seconds": 150} | caps)
        processes.append(process)

    yield capped
    for process in processes:
        assert process.poll() is None, process.log.read_text()[-2000:]
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
        seconds = sum(psutil.Process(process.pid).cpu_times()[:2])
        _used.append(f"{int(peak) // 1024:5} MiB {seconds:6.1f} s of CPU  {request.node.name}")


@pytest.fixture
def run(flows, capped):
    """Run steps on a new, capped worker, and return the record."""

    async def run(steps, input=None, **caps):
        flows.write("main", f"defaults: {{timeout: 2m, retry: none}}\nsteps: [{steps}]")
        capped(worker := flows.worker(), **caps)
        waiting = asyncio.ensure_future(flows.client.wait(await flows.start("main", input)))
        await until(lambda: waiting.done() or worker.poll() is not None, float("inf"))
        assert waiting.done(), f"The worker ended with {worker.returncode}"
        return waiting.result()

    return run


def pytest_terminal_summary(terminalreporter):
    for line in _used:
        terminalreporter.write_line(line)
