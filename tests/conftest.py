"""Each test process has one real Temporal server, and starts RabbitMQ if a test asks for it."""

import os

import pytest
from hypothesis import settings

import catchflow
from catchflow.temporal.embedded import shared_server
from tests.support.flows import Flows
from tests.support.rabbit import Rabbit
from tests.support.service import Service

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
    (tmp_path / "project").mkdir()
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
