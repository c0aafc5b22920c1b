"""`python -m tests.histories.record [FOLDER]` records this version's histories, on a server of its own.

It plays `scenes.py`, and writes the archive of the version in pyproject.toml. Run it before each release,
and add a scene with each feature. Give a folder to try scenes out. A released version is never recorded
again: if its archive fails, so will users' runs.
"""

import asyncio
import json
import logging
import os
import socket
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from temporalio.api.history.v1 import History
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

import catchflow
from catchflow.activities.watching import watcher
from catchflow.client.leases import announced
from catchflow.storage.encryption import KEYS
from tests.histories import archive, readings
from tests.histories.scenes import Scenes
from tests.support.flows import Flows
from tests.support.service import Service

_ROOT = Path(__file__).parents[2]


async def _quiet(temporal):
    """Temporal's list of workflows, once it has stopped changing."""
    before, now = None, []
    while before != (before := [(run.run_id, run.status) for run in now]) or not now:
        await asyncio.sleep(2)
        now = sorted([run async for run in temporal.list_workflows()], key=lambda run: run.start_time)
    return now


async def _recorded(folder):
    async with catchflow.connect() as client:
        with closing(Service()) as service, socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            flows = Flows(folder / "project", client, service)
            scenes = Scenes(flows, deaf.getsockname()[1])
            with patch.dict(os.environ, flows.env), announced(client.cluster, flows.task_queue):
                async with flows.served():
                    await scenes.play()
                    await _quiet(client.cluster.temporal)
                await scenes.without_workers()
            # It has no file, since `_without_paths` can't reach into what is encrypted.
            flow = catchflow.Flow(
                name="encrypted", steps=[{"http": {"url": f"{service.url}/large"}}], output=None
            )
            with patch.dict(os.environ, {KEYS: archive.KEYS, "CATCHFLOW_TASK_QUEUE": flow.name}):
                async with catchflow.connect() as keyed:
                    record = await keyed.run(catchflow.Project([flow]), flow.name)
                    assert record["status"] == "completed", record
                    members = await _from_temporal(keyed, scenes.expired)
    store = folder / "store"
    files = (file for file in store.rglob("*") if file.is_file())
    return members | {f"{archive.STORE}{file.relative_to(store)}": file.read_bytes() for file in files}


async def _from_temporal(client, expired):
    temporal, members = client.cluster.temporal, {}
    runs = await _quiet(temporal)
    for number, run in enumerate(runs):
        handle = temporal.get_workflow_handle(run.id, run_id=run.run_id)
        members[f"{number:03}.description"] = (await handle.describe()).raw_description.SerializeToString()
        members[f"{number:03}.history"] = History(
            events=(await handle.fetch_history()).events
        ).SerializeToString()
    letters = [letter["id"] for letter in await client.dead_letters()]
    found = {id: await readings.of(temporal, id, letters) for id in {run.id for run in runs} | {*expired}}
    return members | {"readings.json": json.dumps(found).encode()}


def _without_paths(data, folder):
    """Each is overwritten in place, since protobuf holds lengths and the interpreter goes by sizes."""
    paths = (folder, _ROOT, sys.prefix, sys.base_prefix)
    for path in sorted((str(path).encode() + b"/" for path in paths), key=len, reverse=True):
        data = data.replace(path, b"/".rjust(len(path), b"_"))
    return data


def main(into):
    version = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]["version"]
    if (file := into / f"{version}.tar.xz").exists():
        sys.exit(f"{os.path.relpath(file)} exists. A version that was released is never recorded again.")
    # Steps and workflow tasks fail on purpose here.
    logging.getLogger("temporalio").setLevel(logging.ERROR)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="ERROR"))))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        keep = ("CATCHFLOW_TEMPORAL_BINARY",)
        env = {
            k: v for k, v in os.environ.items() if k in keep or not k.startswith(("TEMPORAL_", "CATCHFLOW_"))
        }
        env |= {"CATCHFLOW_HOME": str(folder / "home"), "CATCHFLOW_STORE": str(folder / "store")}
        with (
            patch.dict(os.environ, env, clear=True),
            patch("socket.gethostname", lambda: "recorder"),
            patch.object(watcher, "ROUND_SECONDS", 2),
        ):
            members = asyncio.run(_recorded(folder))
    members = {name: _without_paths(data, folder) for name, data in members.items()}
    for name, data in members.items():
        assert f"@{socket.gethostname()}".encode() not in data, f"{name} names this machine"
    archive.write(file, members)
    count = sum(name.endswith(".history") for name in members)
    print(f"Recorded {count} histories in {os.path.relpath(file)} ({file.stat().st_size // 1024} KiB).")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else archive.FOLDER)
