"""A test's project folder, and the ways to run it: in this process, or through the installed command."""

import json
import os
import re
import subprocess
import sys
import textwrap
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from catchflow import Project
from catchflow.worker import serving
from tests.support.waiting import until

CATCHFLOW = str(Path(sys.executable).with_name("catchflow"))


def steps_of(record):
    return {step["id"]: step for step in record["steps"]}


def unique():
    """A flow's name, for what is listed across the tests of one server."""
    return f"flow-{uuid.uuid4().hex[:8]}"


def run_of(command):
    """The id of the run that a spawned command follows."""
    return re.search(r"^Run (\S+)", command.log.read_text(), re.MULTILINE)[1]


async def ended(flows, name="main", input=None, **options):
    return await flows.client.wait(await flows.start(name, input, **options))


async def letters_of(flows, record):
    """The ids of the dead letters of a run with one holder."""
    letters = await until(lambda: flows.client.dead_letters(run=record["id"]))
    return [letter["id"] for letter in letters]


class Flows:
    def __init__(self, folder, client, service):
        folder.mkdir(exist_ok=True)
        self.folder, self.client, self.service = folder, client, service
        self.task_queue = f"test-{uuid.uuid4().hex[:8]}"
        # Added to the environment of commands. None removes a variable.
        self.env = {"CATCHFLOW_TASK_QUEUE": self.task_queue}
        self._processes = []

    def write(self, name, text):
        """Write a file. `$URL` is the test's HTTP service. A flow without a `name` is named after the file."""
        file = self.folder / (name if "." in name else f"{name}.yaml")
        text = textwrap.dedent(text).lstrip("\n").replace("$URL", self.service.url)
        if "." not in name and name != "catchflow" and not text.startswith("name:"):
            text = f"name: {name}\n{text}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def alert_to_service(self):
        """Make /alerts the project's default notifier."""
        self.write("catchflow", "on_failure: {notify: [{http: {url: $URL/alerts}}]}")

    @property
    def alerts(self):
        return [request.json for request in self.service.calls("/alerts")]

    async def run(self, text, input=None, **options):
        """Write the flow `main`, run it in this process, and return its record."""
        return await self.client.run(Project.load(self.write("main", text)), "main", input, **options)

    async def resume(self, record, text=None, **options):
        if text:
            self.write("main", text)
        return await self.client.resume(record["id"], **options)

    @asynccontextmanager
    async def served(self, cluster=None):
        """Serve the folder on this test's task queue, in this process."""
        cluster, project = cluster or self.client.cluster, Project.load(self.folder)
        async with serving(cluster, project, self.task_queue, drain=1, is_done=lambda: True):
            yield

    async def start(self, name="main", input=None, **options):
        return await self.client.start(name, input, task_queue=self.task_queue, **options)

    async def history(self, run_id):
        return await self.client.cluster.temporal.get_workflow_handle(run_id).fetch_history()

    def environment(self, **extra):
        return {name: value for name, value in (os.environ | self.env | extra).items() if value is not None}

    def command(self, *args, stdin="", **env):
        """Run `catchflow` in the folder. With --json, the result has `.json`."""
        result = subprocess.run(
            [CATCHFLOW, *map(str, args)],
            cwd=self.folder,
            env=self.environment(**env),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=200,
        )
        # pytest shows it if the test fails.
        print(f"$ catchflow {' '.join(map(str, args))[:200]} -> {result.returncode}\n{result.stderr[-3000:]}")
        assert "Traceback (most recent call last)" not in result.stderr.replace("Trace   Traceback", "")
        result.json = json.loads(result.stdout) if "--json" in args and result.stdout else None
        return result

    def spawn(self, *args, stdin=subprocess.DEVNULL, **env):
        """Start `catchflow` in the background. `.log` is the file with its output. It ends with the test."""
        log = self.folder / f".output-{len(self._processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [CATCHFLOW, *map(str, args)],
                cwd=self.folder,
                env=self.environment(**env),
                stdin=stdin,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process

    def worker(self, **env):
        """A worker process on this test's task queue."""
        return self.spawn("worker", ".", **env)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            print(process.log.read_text())
