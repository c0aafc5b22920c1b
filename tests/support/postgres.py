"""A private PostgreSQL server, which takes connections with and without TLS."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import trustme

from catchflow.hosting.supervisor import free_port

USER, PASSWORD = "shop", "pg-pass-4711-xyz"


def _program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    assert found[-1], "PostgreSQL is not installed; `make test` installs it"
    return found[-1]


class Postgres:
    def __init__(self, **settings):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        # Not pytest's folder: PostgreSQL refuses to run as root, and no other user can enter that one.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp"))
        self.ca_file, log = folder / "ca.pem", folder / "output.log"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "server.pem").chmod(0o600)
        (folder / "password").write_text(PASSWORD)
        options = {"cwd": folder, "stderr": subprocess.STDOUT}
        if os.geteuid() == 0:
            options["user"] = "nobody"
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": folder,
            "ssl": "on",
            "ssl_cert_file": folder / "server.pem",
            "ssl_key_file": folder / "server.pem",
            "fsync": "off",
            "deadlock_timeout": "50ms",
            "timezone": "UTC",
        } | settings
        login = ["-U", USER, "--pwfile=password", "--auth=scram-sha-256"]
        create = [_program("initdb"), "-D", "data", "--no-sync", "--no-locale", "-E", "utf8", *login]
        start = [_program("postgres"), "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with log.open("w") as output:
            assert subprocess.run(create, stdout=output, **options).returncode == 0, log.read_text()
            self._process = subprocess.Popen(start, stdout=output, **options)
        deadline = time.monotonic() + 120
        while "ready to accept connections" not in log.read_text():
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self.folder)

    def url(self, database, address=None):
        return f"postgresql://{USER}:{PASSWORD}@{address or self.address}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)

    def database(self):
        """Create an empty one, and return its name."""
        name = f"shop_{uuid.uuid4().hex[:8]}"
        with self.connect() as connection:
            connection.execute(f"create database {name}")
        return name
