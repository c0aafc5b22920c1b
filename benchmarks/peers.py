"""Starts DBOS and Restate from the environment that scripts/install-peers.sh makes. Each takes runs over HTTP.

Temporal's SQLite doesn't wait for the disk at each commit, so PostgreSQL and Restate are told not to either.
"""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx

from benchmarks.stage import HERE, Stage, await_port
from catchflow.hosting.supervisor import free_port

PEERS = HERE.parent / ".tools" / "peers"
PYTHON = PEERS / "python" / "bin" / "python"
RESTATE = PEERS / "restate-server"


def dbos(stage: Stage) -> str:
    database, port = free_port(), free_port()
    programs = (PEERS / "postgres").resolve().parent
    # PostgreSQL refuses to run as root.
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
    data = Path(stage.processes.enter_context(tempfile.TemporaryDirectory()))
    data.chmod(0o777)
    initdb = [programs / "initdb", "-D", data / "db", "-U", "postgres", "-A", "trust"]
    subprocess.run(initdb, check=True, capture_output=True, **user)
    server = stage.start(programs / "postgres", "-D", data / "db", "-p", database, "-k", data, "-F", **user)
    stage.processes.callback(server.wait)
    stage.processes.callback(server.send_signal, signal.SIGQUIT)
    await_port(database)
    url = f"postgresql://postgres@127.0.0.1:{database}/bench"
    stage.start(PYTHON, HERE / "contenders" / "dbos_app.py", url, port)
    await_port(port)
    return f"http://127.0.0.1:{port}"


def restate(stage: Stage) -> str:
    node, admin, ingress, port = (free_port() for _ in range(4))
    settings = {
        "BASE_DIR": stage.folder / "restate",
        "LISTEN_MODE": "tcp",
        "DISABLE_TELEMETRY": "true",
        "BIND_ADDRESS": f"127.0.0.1:{node}",
        "ADVERTISED_ADDRESS": f"http://127.0.0.1:{node}",
        "ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
        "LOG_SERVER__ROCKSDB_DISABLE_WAL_FSYNC": "true",
    }
    own = {f"RESTATE_{name}": str(value) for name, value in settings.items()}
    stage.start(RESTATE, env=os.environ | own | {"DO_NOT_TRACK": "true"})
    stage.start(PYTHON, HERE / "contenders" / "restate_app.py", port)
    for each in (admin, ingress, port):
        await_port(each)
    service = {"uri": f"http://127.0.0.1:{port}"}
    httpx.post(f"http://127.0.0.1:{admin}/deployments", json=service, timeout=60).raise_for_status()
    return f"http://127.0.0.1:{ingress}/bench"
