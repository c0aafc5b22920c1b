"""The real Catchflow 0.3.0, from this repository's history. It runs on the libraries that are installed."""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

OLD_COMMIT = "4698c44"


@pytest.fixture(scope="session")
def old_source(pytestconfig):
    cache = pytestconfig.cache.mkdir("releases")
    if not (folder := cache / OLD_COMMIT).exists():
        wanted = ["git", "archive", OLD_COMMIT, "src", "activities", "workflows", "worker.py"]
        archive = subprocess.run(wanted, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE, check=True)
        unpacked = tempfile.mkdtemp(dir=cache)
        subprocess.run(["tar", "-x", "-C", unpacked], input=archive.stdout, check=True)
        # Another test process may have been first.
        with suppress(OSError):
            os.rename(unpacked, folder)
    return Path(folder) / "src"


class OldRelease:
    """Its workers and its library, in a test's project."""

    def __init__(self, flows, source):
        self._flows, self._path = flows, str(source)
        assert self._path in self.python("import catchflow.reading as old; print(old.__file__)")

    def python(self, program, *args):
        command, env = [sys.executable, "-c", program, *map(str, args)], {"PYTHONPATH": self._path}
        return subprocess.check_output(
            command, env=self._flows.environment(**env), cwd=self._flows.folder, text=True
        )

    def spawn(self, *args):
        return self._flows.spawn(*args, PYTHONPATH=self._path)

    def worker(self):
        return self.spawn("worker", ".")


@pytest.fixture
def old(flows, old_source):
    return OldRelease(flows, old_source)
