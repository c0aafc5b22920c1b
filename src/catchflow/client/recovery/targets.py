"""Where a run that is resumed or replayed gets today's definition, and who serves it."""

import secrets
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from temporalio.client import WorkflowFailureError

from catchflow.client.leases import Lease, is_served, own_worker
from catchflow.hosting.cluster import Cluster
from catchflow.language.errors import CatchflowError
from catchflow.language.loading.problems import LoadError, Problem
from catchflow.language.loading.project import Project
from catchflow.language.plan import Plan, stored_plan
from catchflow.language.values import Object
from catchflow.temporal.protocol import PLANNER

_PLANNER_TIMEOUT = timedelta(seconds=10)


@dataclass(frozen=True)
class ResumeTarget:
    """Today's plan of a flow, and the task queue that will run it."""

    plan: Plan
    task_queue: str


@dataclass
class ResumeTargets:
    """Finds the `ResumeTarget` of each flow.

    A deployment's runs go back to its workers. For others, a worker is started here, and kept until exit.
    """

    cluster: Cluster
    # Today's definitions, in place of the file that a run came from. A deployment's workers must have the same.
    project: Project | None
    _stack: AsyncExitStack
    _found: dict[tuple[str, str | None], ResumeTarget] = field(default_factory=dict)
    _leases: dict[Project, Lease] = field(default_factory=dict)

    @property
    def leases(self) -> list[Lease]:
        """The task queues of the workers that have been started here."""
        return list(self._leases.values())

    async def of(self, flow: str, task_queue: str, source: str | None) -> ResumeTarget:
        """Today's target for a flow that ran on `task_queue` and came from the file `source`."""
        served = is_served(self.cluster, task_queue)
        key = (flow, task_queue if served else source)
        if key not in self._found:
            if served:
                wanted = self.project.plan(flow) if self.project else None
                plan = await self._ask(flow, task_queue)
                if wanted and _without_sources(wanted) != _without_sources(plan):
                    raise CatchflowError(
                        f"The workers of {task_queue!r} have another definition of {flow}, and run only their "
                        "own. Deploy this one first."
                    )
                self._found[key] = ResumeTarget(plan, task_queue)
            else:
                project = self.project or _project_of(flow, source)
                self._found[key] = ResumeTarget(project.plan(flow), await self._serve(project))
        return self._found[key]

    async def started(self, starting: Awaitable[str]) -> str:
        """Start a run. From then on, the workers here have work that must not be forgotten."""
        for lease in self.leases:
            lease.is_done = False
        return await starting

    async def _serve(self, project: Project) -> str:
        if project not in self._leases:
            self._leases[project] = await self._stack.enter_async_context(own_worker(self.cluster, project))
            self._leases[project].is_done = True
        return self._leases[project].queue

    async def _ask(self, flow: str, task_queue: str) -> Plan:
        try:
            loaded = await self.cluster.temporal.execute_workflow(
                PLANNER,
                flow,
                id=f"{PLANNER}-{secrets.token_hex(6)}",
                task_queue=task_queue,
                execution_timeout=_PLANNER_TIMEOUT,
            )
        except WorkflowFailureError:
            raise CatchflowError(
                f"No worker answers on the task queue {task_queue!r}. Start one first."
            ) from None
        if "error" in loaded:
            raise CatchflowError(loaded["error"]["message"])
        return stored_plan(loaded["plan"])


def _without_sources(plan: Plan) -> Object:
    return {key: flow | {"source": None} for key, flow in plan.stored["flows"].items()}


def _project_of(flow: str, source: str | None) -> Project:
    if not source or not Path(source).is_file():
        where = f"{source}, which is gone" if source else "no file"
        raise CatchflowError(f"{flow} came from {where}. Name today's definition with --flow FILE.")
    project = Project.load(source)
    if flow not in project.names:
        raise LoadError([*project.problems(), Problem(source, 0, f"it no longer defines the flow {flow!r}")])
    return project


@asynccontextmanager
async def targets(cluster: Cluster, project: Project | None = None) -> AsyncIterator[ResumeTargets]:
    """Give `ResumeTargets` inside the block, and stop any workers that it has started on leaving."""
    async with AsyncExitStack() as stack:
        yield ResumeTargets(cluster, project, stack)
