"""Connects to the cluster that Temporal's standard settings name, or else to the embedded server."""

import asyncio
import logging
import os
import re
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeNamespaceResponse,
)
from temporalio.client import Client, Interceptor
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.service import RPCError, RPCStatusCode

from catchflow.engine.start import WORKER_TIMEOUT, Environment
from catchflow.hosting import embedded, search_attributes
from catchflow.language.durations import seconds
from catchflow.language.errors import CatchflowError
from catchflow.storage.encryption import EncryptingStore, Keyring
from catchflow.storage.payloads import data_converter
from catchflow.storage.store import open_store
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX, TASK_QUEUE

if TYPE_CHECKING:
    from obstore.store import ObjectStore

# Its port opens a moment before it answers.
_EMBEDDED_START_SECONDS = 20
_REFUSALS = (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
# Ends the identity that Temporal knows a process by. Versions up to 0.3.0 had none.
_SIGNATURE = " catchflow"
_log = logging.getLogger(__name__)


def is_current(identity: str) -> bool:
    """Whether a worker's identity is that of Catchflow 0.4.0 or later."""
    return identity.endswith(_SIGNATURE)


class UnreachableError(CatchflowError):
    """Temporal did not answer."""

    exit_code = 1


@dataclass(frozen=True)
class Cluster:
    """A connection to Temporal, with the object store and the local folder that go with it."""

    temporal: Client
    address: str
    is_embedded: bool
    home: Path
    store: "ObjectStore | None"
    # The store's folder for this namespace's payloads.
    prefix: str
    ui: str | None
    # Digests of the starts that this process has made for its own workers to take on trust.
    vouched: set[str] = field(default_factory=set)

    async def environment(self, task_queue: str = TASK_QUEUE) -> Environment:
        """Find out what the runs on a task queue need to know about where they run."""
        url = f"{self.ui}/namespaces/{quote(self.temporal.namespace)}/workflows/{{id}}" if self.ui else None
        if console := os.environ.get("CATCHFLOW_CONSOLE_URL"):
            url = f"{console.rstrip('/')}/runs/{{id}}"
        registered = await self._register_search_attributes()
        return Environment(
            has_store=self.store is not None,
            has_search_attributes=registered,
            url=url,
            public_url=(os.environ.get("CATCHFLOW_PUBLIC_URL") or console or "").rstrip("/") or None,
            scope=scope_of(task_queue),
            store_prefix=self.prefix if self.store else "",
            worker_timeout=_worker_timeout(),
        )

    async def _register_search_attributes(self) -> bool:
        """Where workers may not register them, as in Temporal Cloud, runs do without until someone has."""
        return await self._has_search_attributes() or await search_attributes.register(self.temporal)

    async def _has_search_attributes(self) -> bool:
        return await search_attributes.are_known(self.temporal)


def _worker_timeout() -> float:
    try:
        return max(2, seconds(os.environ.get("CATCHFLOW_WORKER_TIMEOUT") or WORKER_TIMEOUT))
    except ValueError as error:
        raise CatchflowError(f"CATCHFLOW_WORKER_TIMEOUT is not usable: {error}.") from None


def scope_of(task_queue: str) -> str:
    """The project that a task queue belongs to, named by its deployment's queue.

    A command with a worker of its own shares its state with the project's deployment.
    """
    is_own = task_queue.startswith(OWN_QUEUE_PREFIX)
    return os.environ.get("CATCHFLOW_TASK_QUEUE", TASK_QUEUE) if is_own else task_queue


def _reason(error: Exception) -> str:
    if isinstance(error, RPCError):
        return str(error).rstrip(".")
    # The SDK's text is a dump of nested Rust values.
    if match := re.search(r"InvalidCertificate\((\w+)|AlertReceived\((\w+)", str(error)):
        return f"the TLS handshake failed ({match[1] or match[2]}); check the TEMPORAL_TLS settings"
    return "it refused the credentials" if _is_refusal(error) else "no connection could be made"


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, RPCError):
        return error.status in _REFUSALS
    return "Unauthenticated" in str(error) or "PermissionDenied" in str(error)


async def _reach(
    config: ClientConnectConfig, patience: float, is_embedded: bool
) -> tuple[Client, DescribeNamespaceResponse]:
    deadline, said = time.monotonic() + patience, ""
    identity = f"{os.getpid()}@{socket.gethostname()}{_SIGNATURE}"
    while True:
        try:
            client = await Client.connect(**config, identity=identity)
            request = DescribeNamespaceRequest(namespace=client.namespace)
            return client, await client.workflow_service.describe_namespace(request)
        except (RuntimeError, RPCError) as error:
            problem = f"Can't use Temporal at {config['target_host']}: {_reason(error)}."
            if time.monotonic() >= deadline or _is_refusal(error):
                raise UnreachableError(problem) from None
            if problem != said and not is_embedded:
                _log.warning("%s Waiting for it.", said := problem, extra={"event": "waiting_for_temporal"})
            await asyncio.sleep(0.05 if is_embedded else 1)


@asynccontextmanager
async def connect(patience: float = 0, interceptors: Sequence[Interceptor] = ()) -> AsyncIterator[Cluster]:
    """Connect to Temporal and the object store inside the block.

    `patience` is how many seconds to wait for a cluster, or its namespace, that is not there yet.
    """
    keys = Keyring.configured()
    home = Path(os.environ.get("CATCHFLOW_HOME") or ".catchflow").resolve()
    location, ui = os.environ.get("CATCHFLOW_STORE"), os.environ.get("CATCHFLOW_UI_URL", "").rstrip("/")
    try:
        config = ClientConfig.load_client_connect_config()
    except RuntimeError as error:
        raise CatchflowError(f"Temporal's settings are not usable: {error}") from None
    is_embedded = not config.get("target_host")
    async with AsyncExitStack() as stack:
        if is_embedded:
            server = await stack.enter_async_context(embedded.shared_server(home))
            config = {"target_host": server.address, "namespace": "default"}
            location, ui = location or str(home / "store"), ui or server.ui
        address, patience = config["target_host"], _EMBEDDED_START_SECONDS if is_embedded else patience
        bare, described = await _reach(config, patience, is_embedded)
        # The id, unlike the name, keeps apart two clusters that share a store.
        prefix = f"payloads/{described.namespace_info.id}"
        store = open_store(location) if location else None
        if store:
            store = cast("ObjectStore", EncryptingStore(store, keys))
        settings = bare.config()
        settings["interceptors"] = interceptors
        payload_bytes = described.namespace_info.limits.blob_size_limit_error
        settings["data_converter"] = data_converter(store, prefix, keys, payload_bytes)
        temporal = Client(**settings)
        yield Cluster(temporal, address, is_embedded, home, store, prefix, ui or None)
