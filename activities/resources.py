"""What a worker's activities share."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from msgspec.structs import replace

from catchflow.activities.connections.secrets import Secrets
from catchflow.engine.start import Environment
from catchflow.hosting.cluster import Cluster
from catchflow.language.kinds.context import P
from catchflow.language.loading.project import Project
from catchflow.language.variables import VariableStore
from catchflow.telemetry.observer import Observers
from catchflow.temporal.shared_state import SharedState
from catchflow.temporal.variables import ProjectVariables

T = TypeVar("T")

_LOOK_AGAIN_SECONDS = 60


@dataclass
class Resources:
    """A worker's cluster, project, secrets and pools."""

    cluster: Cluster
    project: Project
    environment: Environment
    secrets: Secrets = field(default_factory=Secrets)
    # In flow tests, gives the function that answers an attempt in place of its step kind's.
    stand_in: Callable[[Any], Callable[[Any, Any], Awaitable[Any]] | None] | None = None
    observers: Observers | None = None
    # How many seconds steps in flight get when the worker stops.
    drain: float = 0
    _pools: dict[Hashable, Any] = field(default_factory=dict)
    _closing: AsyncExitStack = field(default_factory=AsyncExitStack)
    _background: set[asyncio.Task[Any]] = field(default_factory=set)
    _looked_at: float = field(default_factory=time.monotonic)

    def current_environment(self) -> Environment:
        """The environment for a new run.

        Someone may have registered the search attributes since the worker started.
        """

        async def look() -> None:
            if (await self.cluster.environment()).has_search_attributes:
                self.environment = replace(self.environment, has_search_attributes=True)

        if (
            not self.environment.has_search_attributes
            and time.monotonic() - self._looked_at > _LOOK_AGAIN_SECONDS
        ):
            self._looked_at = time.monotonic()
            self.spawn(look())
        return self.environment

    @cached_property
    def shared_state(self) -> SharedState:
        return SharedState(self.cluster.temporal)

    @cached_property
    def variables(self) -> VariableStore:
        """The project's variables. A flow test puts its own in their place."""
        return ProjectVariables.of(self.shared_state, self.environment.scope)

    def pool(self, kind: Callable[[], P]) -> P:
        """The worker's one instance of a kind of pool. It is closed with the worker."""
        if kind not in self._pools:
            self._pools[kind] = kind()
            self._closing.push_async_callback(self._pools[kind].aclose)
        return self._pools[kind]  # type: ignore[no-any-return]

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that outlives its activity. The worker waits for it before it stops."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    async def aclose(self) -> None:
        if self._background:
            for task in (await asyncio.wait(self._background, timeout=self.drain))[1]:
                task.cancel()
        await self._closing.aclose()
