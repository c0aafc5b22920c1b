"""Runs the embedded Temporal server for as long as any command uses it. See embedded.py for the locks.

It is run as a script, with only the standard library.
"""

import ctypes
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

RETENTION = "720h"
_START_SECONDS = 60
_PR_SET_PDEATHSIG = 1
_SETTINGS = {
    "frontend.WorkflowPauseEnabled": True,
    # Left at their defaults, these add 50 ms to each step and up to a second to each timer.
    "history.transferProcessorMaxPollRPS": 10_000,
    "history.timerProcessorMaxPollRPS": 10_000,
    "history.visibilityProcessorMaxPollRPS": 10_000,
    "history.timerProcessorMaxTimeShift": "20ms",
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "frontend.namespaceRPS.visibility": 200,
    "frontend.rps": 100_000,
    "frontend.namespaceRPS": 100_000,
    "history.rps": 100_000,
    "matching.rps": 100_000,
    "system.enableActivityEagerExecution": True,
    # As on a real cluster. The dev server would read its search attributes from SQLite at each use.
    "system.forceSearchAttributesCacheRefreshOnRead": False,
}
_SEARCH_ATTRIBUTES = ("CatchflowStatus", "CatchflowFailedStep", "CatchflowErrorCode", "CatchflowSubmission")


def command(
    binary: str, database: Path, port: int, ui_port: int, settings: dict[str, object] | None = None
) -> list[str]:
    """The command line of the tuned server. Tests and benchmarks start theirs with it too."""
    settings = _SETTINGS | (settings or {})
    return [
        *(binary, "server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error"),
        *("--port", str(port), "--ui-port", str(ui_port), "--db-filename", str(database)),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"),
        *(f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in settings.items()),
        *(f"--search-attribute={name}=Keyword" for name in _SEARCH_ATTRIBUTES),
    ]


def free_port(preferred: int = 0) -> int:
    """A port that nothing listens on: `preferred` if that is free."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        # A port in TIME_WAIT is not handed to the next program that asks for any, but can be bound by name.
        probe.listen()
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return int(probe.getsockname()[1])


def _die_with_supervisor() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _start(binary: str, folder: Path) -> "subprocess.Popen[bytes]":
    # The same ports as last time, where possible, so that links to runs keep working.
    file = folder / "ports.json"
    last = json.loads(file.read_text()) if file.exists() else {}
    ports = {name: free_port(last.get(name, 0)) for name in ("grpc", "ui")}
    if ports != last:
        file.with_suffix(".new").write_text(json.dumps(ports))
        file.with_suffix(".new").replace(file)
    server = subprocess.Popen(
        command(binary, folder / "temporal.db", ports["grpc"], ports["ui"]), preexec_fn=_die_with_supervisor
    )
    deadline = time.monotonic() + _START_SECONDS
    while not listens(ports["grpc"]):
        if server.poll() is not None or time.monotonic() > deadline:
            server.kill()
            sys.exit(1)
        time.sleep(0.01)
    if not (folder / "configured").exists():
        # Runs can be shown and resumed for as long as they are retained, which by default is one day.
        update = ["operator", "namespace", "update", "--namespace", "default", "--retention", RETENTION]
        plain = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        update = [binary, *update, "--address", f"127.0.0.1:{ports['grpc']}"]
        # The port opens a moment before the namespace can be changed.
        while (result := subprocess.run(update, env=plain, capture_output=True, text=True)).returncode:
            if time.monotonic() > deadline:
                server.kill()
                sys.exit(result.stderr)
            time.sleep(0.05)
        (folder / "configured").touch()
    (folder / "ready").touch()
    return server


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def supervise(binary: str, folder: Path) -> None:
    """Run the server, start it again if it dies, and stop it when no command uses it."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as files:
        gate, users = (files.enter_context((folder / name).open("a")) for name in ("gate.lock", "users.lock"))
        server = _start(binary, folder)
        try:
            while True:
                time.sleep(0.02)
                fcntl.flock(gate, fcntl.LOCK_EX)
                try:
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    return
                except BlockingIOError:
                    fcntl.flock(gate, fcntl.LOCK_UN)
                if server.poll() is not None:
                    server = _start(binary, folder)
        finally:
            (folder / "ready").unlink(missing_ok=True)
            # All that the server has acknowledged is in SQLite, and its orderly stop takes seconds.
            server.kill()
            server.wait()
            # At once, so that the gate and the inherited server lock open together.
            os._exit(0)


if __name__ == "__main__":
    supervise(sys.argv[1], Path(sys.argv[2]))
