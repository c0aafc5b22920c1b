"""The embedded Temporal server, as the commands that share it see it.

Three file locks, which the kernel releases however a process ends:

    gate     held while a command joins, or the supervisor decides to stop
    users    shared by every command; the supervisor stops the server when it can take it alone
    server   held by the supervisor
"""

import asyncio
import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from catchflow.language.errors import CatchflowError


@dataclass(frozen=True)
class Server:
    """The addresses of the embedded server and of its web UI."""

    address: str
    ui: str


def try_lock(file: IO[str], mode: int = fcntl.LOCK_EX) -> bool:
    """Lock a file without waiting. False if another process has it."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _lock(file: IO[str], mode: int = fcntl.LOCK_EX) -> None:
    while not try_lock(file, mode):
        await asyncio.sleep(0.01)


def is_held(path: Path) -> bool:
    """Whether any process has a lock on this file."""
    with path.open("a") as file:
        return not try_lock(file)


@asynccontextmanager
async def shared_server(home: Path) -> AsyncIterator[Server]:
    """Use the embedded server in `home` inside the block, and start it if no other command has."""
    folder = home / "temporal"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(exist_ok=True)
        if not (home / ".gitignore").exists():
            (home / ".gitignore").write_text("*\n")
    except OSError as error:
        raise CatchflowError(f"Can't keep state in {home}: {error.strerror}. Set CATCHFLOW_HOME.") from None
    try:
        with (folder / "users.lock").open("a") as users:
            with (folder / "gate.lock").open("a") as gate:
                await _lock(gate)
                await _lock(users, fcntl.LOCK_SH)
                if not is_held(folder / "server.lock"):
                    await _start(folder)
            while not (folder / "ready").exists():
                if not is_held(folder / "server.lock"):
                    log = (folder / "server.log").read_text(errors="replace").strip()
                    raise CatchflowError(f"The embedded Temporal server did not start: {log[-500:]}")
                await asyncio.sleep(0.01)
            ports = json.loads((folder / "ports.json").read_text())
            yield Server(f"127.0.0.1:{ports['grpc']}", f"http://127.0.0.1:{ports['ui']}")
    finally:
        await _see_out(folder)


async def _start(folder: Path) -> None:
    binary = await _binary(folder)
    (folder / "ready").unlink(missing_ok=True)
    with (folder / "server.lock").open("a") as server, (folder / "server.log").open("w") as log:
        await _lock(server)
        # The supervisor inherits the lock. Run by path and isolated, it imports only the standard library.
        subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("supervisor.py"), binary, folder],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[server.fileno()],
            start_new_session=True,
            env={
                name: value for name, value in os.environ.items() if not name.startswith("CATCHFLOW_SECRET")
            },
        )


async def _see_out(folder: Path) -> None:
    """The last command to leave waits for the server to stop, so that nothing outlives it."""
    for _ in range(1000):
        with (folder / "gate.lock").open("a") as gate:
            if try_lock(gate) and (is_held(folder / "users.lock") or not is_held(folder / "server.lock")):
                return
        await asyncio.sleep(0.01)


async def _binary(folder: Path) -> str:
    if named := os.environ.get("CATCHFLOW_TEMPORAL_BINARY"):
        if not (found := shutil.which(named)):
            raise CatchflowError(f"CATCHFLOW_TEMPORAL_BINARY names {named}, which is not a program.")
        return os.path.abspath(found)
    if found := shutil.which("temporal") or shutil.which("temporal", path=Path(sys.executable).parent):
        return os.path.abspath(found)
    if not any(folder.glob("temporal-*")):
        await _download(folder)
    return str(max(folder.glob("temporal-*")))


async def _download(folder: Path) -> None:
    from temporalio.testing import WorkflowEnvironment

    try:
        # The SDK downloads the binary only as part of starting it.
        await (await WorkflowEnvironment.start_local(download_dest_dir=str(folder))).shutdown()
    except RuntimeError:
        raise CatchflowError(
            "The `temporal` program is not on PATH and could not be downloaded. Install Temporal's CLI, "
            "name it in CATCHFLOW_TEMPORAL_BINARY, or set TEMPORAL_ADDRESS to use a cluster."
        ) from None
