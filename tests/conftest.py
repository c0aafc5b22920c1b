"""Each test process has one real Temporal server, and starts RabbitMQ, PostgreSQL or S3 if a test asks for it."""

import os
import subprocess
import sys

import httpx
import pytest
from hypothesis import settings

import catchflow
from catchflow.hosting.embedded import shared_server
from catchflow.hosting.supervisor import free_port, listens
from tests.support.flows import Flows
from tests.support.postgres import Postgres
from tests.support.rabbit import Rabbit
from tests.support.service import Service
from tests.support.waiting import until

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
async def client(tmp_path_factory):
    """To the product, this server is a remote cluster with a shared store."""
    folder = tmp_path_factory.mktemp("cluster")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TEMPORAL_", "CATCHFLOW_")) and name != "CATCHFLOW_TEMPORAL_BINARY":
                patch.delenv(name)
        async with shared_server(folder / "server") as server:
            patch.setenv("TEMPORAL_ADDRESS", server.address)
            patch.setenv("CATCHFLOW_UI_URL", server.ui)
            # Tests that kill a worker would otherwise wait 45 s for Temporal to notice.
            patch.setenv("CATCHFLOW_WORKER_TIMEOUT", "10s")
            patch.setenv("CATCHFLOW_HOME", str(folder / "home"))
            patch.setenv("CATCHFLOW_STORE", str(folder / "store"))
            async with catchflow.connect() as connected:
                yield connected


@pytest.fixture
def service():
    service = Service()
    yield service
    service.close()


@pytest.fixture
def flows(tmp_path, client, service):
    flows = Flows(tmp_path / "project", client, service)
    yield flows
    flows.close()


@pytest.fixture
def embedded(flows, tmp_path):
    """`flows`, but its commands have no settings and so use an embedded server of their own."""
    unset = ("TEMPORAL_ADDRESS", "CATCHFLOW_STORE", "CATCHFLOW_UI_URL", "CATCHFLOW_TASK_QUEUE")
    flows.env = dict.fromkeys(unset) | {"CATCHFLOW_HOME": str(tmp_path / "home")}
    return flows


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    rabbit = Rabbit(tmp_path_factory.mktemp("rabbit"))
    yield rabbit
    rabbit.close()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
async def s3_url():
    """A local S3 server, which takes any credentials."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            await until(lambda: listens(port), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def s3(s3_url):
    """The URL of an S3 server with one empty bucket, `catchflow`."""
    with httpx.Client(base_url=s3_url, trust_env=False, timeout=60) as http:
        http.post("/moto-api/reset").raise_for_status()
        http.put("/catchflow").raise_for_status()
    return s3_url
