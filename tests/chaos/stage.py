"""The processes that faults strike: Temporal, RabbitMQ, the store and two workers."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections import Counter
from dataclasses import dataclass

from catchflow.hosting.supervisor import command, free_port, listens
from tests.chaos.project import NEIGHBOUR, SECRETS
from tests.support.outages import store_outage
from tests.support.waiting import until

FAULTS = (
    "worker killed",
    "Temporal stalled",
    "store away",
    "Temporal killed",
    "rolling restart",
    "RabbitMQ killed",
    "heavy neighbour",
    "Temporal throttled",
)
# Faults that hold everything up for half a minute come half as often as the rest.
SCHEDULE = (*FAULTS, "worker killed", "Temporal killed", "RabbitMQ killed", "rolling restart")
_START_SECONDS = 180


@dataclass(frozen=True)
class Force:
    """How many seconds the faults last. The defaults are what users are promised with default settings."""

    stall: float = 30
    throttling: float = 30
    store_outage: float = 25
    block: float = 14
    # The length of the list that the heavy neighbour searches for each of its items.
    searched_items: int = 1500
    worker_timeout: str | None = None


class Stage:
    def __init__(self, folder, rabbit, worker_command, force):
        self.folder, self.struck = folder, Counter()
        # Workers that ended unasked, or badly when asked.
        self.deaths = []
        self._rabbit, self._worker_command, self._force = rabbit, worker_command, force
        self._ports = free_port(), free_port()
        self._processes, self._workers = [], []
        binary = os.environ.get("CATCHFLOW_TEMPORAL_BINARY") or shutil.which("temporal")
        assert binary, "Temporal's command is not on PATH; `make test` installs it"
        self._binary = binary
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TEMPORAL_", "CATCHFLOW_"))
        } | {
            "TEMPORAL_ADDRESS": f"127.0.0.1:{self._ports[0]}",
            "CATCHFLOW_STORE": str(folder / "store"),
            "CATCHFLOW_HOME": str(folder / "home"),
            "CATCHFLOW_PUBLIC_URL": "https://catchflow.invalid",
        }
        self.env |= {"CATCHFLOW_WORKER_TIMEOUT": force.worker_timeout} if force.worker_timeout else {}

    def _spawn(self, name, args, env):
        log = self.folder / f"{name}-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(args, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        process.log = log
        self._processes.append(process)
        return process

    async def _start_temporal(self, settings=None):
        args = command(self._binary, self.folder / "temporal.db", *self._ports, settings)
        # While it was down, some outgoing connection may have been given one of its ports.
        for _ in range(10):
            self._temporal = self._spawn("temporal", args, self.env)
            await until(lambda: self._temporal.poll() is not None or self._answers(), _START_SECONDS)
            if self._temporal.poll() is None:
                return
            await asyncio.sleep(3)
        raise AssertionError(self._temporal.log.read_text())

    def _answers(self):
        return listens(self._ports[0]) and "Temporal UI:" in self._temporal.log.read_text()

    async def _start_worker(self):
        args = [*self._worker_command, "worker", str(self.folder / "project")]
        worker = self._spawn("worker", args, self.env | SECRETS)
        await until(lambda: worker.poll() is not None or "Serving" in worker.log.read_text(), _START_SECONDS)
        assert "Serving" in worker.log.read_text(), worker.log.read_text()
        self._workers.append(worker)

    async def start(self):
        await self._start_temporal()
        await asyncio.gather(self._start_worker(), self._start_worker())

    async def _restart_temporal(self, pause=0, settings=None):
        self._temporal.kill()
        await asyncio.to_thread(self._temporal.wait)
        await asyncio.sleep(pause)
        await self._start_temporal(settings)

    async def strike(self, fault, chance, client):
        """Return once what was struck is back."""
        self.struck[fault] += 1
        force = self._force
        await self.replace_dead_workers()
        if fault == "Temporal killed":
            await self._restart_temporal(chance.uniform(0, 3))
        elif fault == "Temporal stalled":
            self._temporal.send_signal(signal.SIGSTOP)
            await asyncio.sleep(force.stall)
            self._temporal.send_signal(signal.SIGCONT)
        elif fault == "Temporal throttled":
            # The development server reads its settings only as it starts.
            await self._restart_temporal(settings={"frontend.namespaceRPS": 20})
            await asyncio.sleep(force.throttling)
            await self._restart_temporal()
        elif fault == "store away":
            with store_outage(client):
                await asyncio.sleep(force.store_outage)
        elif fault == "heavy neighbour":
            input = {"seconds": force.block, "items": force.searched_items}
            await client.ended(await client.start(NEIGHBOUR, input))
        elif fault == "RabbitMQ killed":
            await asyncio.to_thread(self._rabbit.kill)
            await asyncio.to_thread(self._rabbit.start)
        elif fault == "worker killed":
            await self._replace(chance.choice(self._workers), signal.SIGKILL)
        else:
            assert fault == "rolling restart"
            for worker in list(self._workers):
                await self._replace(worker, signal.SIGTERM)

    async def _replace(self, worker, number):
        self._workers.remove(worker)
        await self._stop_worker(worker, number)
        await self._start_worker()

    async def _stop_worker(self, worker, number):
        worker.send_signal(number)
        await until(lambda: worker.poll() is not None, _START_SECONDS)
        if number == signal.SIGTERM and worker.returncode:
            self.deaths.append(f"{worker.log.name} ended with {worker.returncode} on SIGTERM")

    async def stop_workers(self):
        await self.replace_dead_workers()
        await asyncio.gather(*(self._stop_worker(worker, signal.SIGTERM) for worker in self._workers))

    async def replace_dead_workers(self):
        while worker := next((worker for worker in self._workers if worker.poll() is not None), None):
            self.deaths.append(f"{worker.log.name} ended by itself with {worker.returncode}")
            self._workers.remove(worker)
            await self._start_worker()

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
