"""A project as `serve` and `dev` offer it: what the API, the console and the triggers start runs through."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from catchflow.client import dead_letters, resuming
from catchflow.client.api import Client
from catchflow.client.leases import is_served
from catchflow.client.records import NotFoundError
from catchflow.client.venues import Venue, Venues
from catchflow.language.errors import CatchflowError
from catchflow.language.models import Flow
from catchflow.language.project import Project
from catchflow.language.schemas import checked_input, refusal
from catchflow.language.values import Json, nearest, size, spoken_size
from catchflow.workflows.run import MAX_SUBMISSION_BYTES


@dataclass
class Deployment:
    client: Client
    # `dev` replaces it on each save, so read it anew for each request.
    project: Project
    task_queue: str
    is_dev: bool = False

    def flow(self, name: str) -> Flow:
        """Raises NotFoundError, or LoadError if the flow has mistakes."""
        project = self.project
        if name not in project.names:
            raise NotFoundError(f"No flow is named {name!r:.100}{nearest(name, project.names)}.")
        project.plan(name)
        flow = project.flow(name)
        assert flow
        return flow

    def flows(self) -> list[Flow]:
        """Those that have no mistakes."""
        found = []
        for name in self.project.names:
            try:
                found.append(self.flow(name))
            except CatchflowError:
                continue
        return found

    async def start(
        self, flow: str, input: Json, submission: Json = None, run_id: str | None = None
    ) -> tuple[str, bool]:
        """The run's id, and whether this call started it. Bad input starts nothing, and raises StepError."""
        checked_input(input, self.flow(flow).inputs)
        if mistake := _submission_mistake(submission):
            raise refusal("Invalid submission", [{"field": "submission", "message": mistake}])
        return await self.client.start_once(
            flow, input, id=run_id, submission=submission, task_queue=self.task_queue
        )

    async def resumption(self, run_id: str, step: str | None = None) -> resuming.Resumption:
        """Look at its `effects`, then `start` it. Raises ResumeError."""
        return await resuming.prepare(self._venues(), run_id, step)

    async def replaying(self, held: dead_letters.Held, corrected: list[Json]) -> dead_letters.Replaying:
        """As `resumption`, for dead letters."""
        return await dead_letters.prepare_replay(self._venues(), held, corrected)

    def _venues(self) -> Venues:
        return _DeployedVenues(self.client.cluster, None, AsyncExitStack(), deployment=self)


@dataclass(kw_only=True)
class _DeployedVenues(Venues):
    """Starts no worker, and loads no file that a run names: a run without workers moves to this deployment."""

    deployment: Deployment

    async def of(self, flow: str, task_queue: str, source: str | None) -> Venue:
        project, own_queue = self.deployment.project, self.deployment.task_queue
        if task_queue != own_queue:
            if is_served(self.cluster, task_queue):
                return await super().of(flow, task_queue, source)
            if source and not Path(source).is_relative_to(project.root):
                raise CatchflowError(f"{flow} came from another project. Use the `catchflow` command there.")
        return Venue(project.plan(flow), own_queue)


def _submission_mistake(submission: Json) -> str | None:
    if submission is None:
        return None
    if not isinstance(submission, dict) or not isinstance(submission.get("id"), str | int):
        return 'wanted a mapping with an id, such as {"id": "42"}'
    if size(submission) > MAX_SUBMISSION_BYTES:
        return f"is over {spoken_size(MAX_SUBMISSION_BYTES)}; put the rest in the input"
    return None
