"""Checks that the progress which a resume or a replay brings along is what workers have recorded.

A step's output may decide where a later step sends a secret, or stand for an approval. So a client may leave
results out, to have them made again, but never add or change one.
"""

from dataclasses import dataclass

from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription

from catchflow.language import ids
from catchflow.language.errors import ResumeError
from catchflow.language.journal import Entry, Journal, State
from catchflow.language.values import Json, Object
from catchflow.reading import holders, records
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX, Start
from catchflow.workflows.dead_letters import Letters

# The fields of entries and items that reach expressions, and those that let a step be passed over.
_VALUES = ("output", "error", "scope", "cached", "seen", "status", "child")
_FLAGS = ("handled", "finished", "done")


class UnprovenError(Exception):
    """Its text says what the run claimed that Temporal's records don't bear out."""


@dataclass(frozen=True)
class Provenance:
    temporal: Client
    task_queue: str
    is_embedded: bool

    async def check_resume(self, run_id: str, flow: str, input: Json, start: Start) -> None:
        assert start.progress
        before = await self._predecessor(run_id, start.resumed_from or "")
        self._check_queue(before.task_queue)
        state = await self._state(before)
        if before.workflow_type != flow or state.plan.flow.dry_run or input != state.input:
            raise UnprovenError(f"it is not the flow or the input of {before.id}")
        await self._check_progress(dict(start.progress), dict(state))

    async def check_replay(self, start: Start) -> Letters:
        """Returns the dead letters that it is of."""
        assert start.replay and start.progress
        holder = await find(self.temporal, start.replay.holder)
        if not (holder and holder.parent_id and (found := await holders.read(self.temporal, holder.id))):
            raise UnprovenError(f"no run has left the dead letters {start.replay.holder}")
        held = found.held
        self._check_queue(held.task_queue)
        progress, job = start.progress, held.job
        if start.replay.job != job or start.replay.values.keys() - held.letters.keys():
            raise UnprovenError("it is not the loop of its dead letters")
        if job:
            items = {index: {"steps": letter.get("steps", {})} for index, letter in held.letters.items()}
            recorded = {"run": {}, "journal": {job.key: {"items": items}}}
        else:
            recorded = {"run": held.letters["0"]["run"], "journal": held.letters["0"]["steps"]}
        await self._check_progress(dict(progress), recorded)
        return held

    def _check_queue(self, task_queue: str) -> None:
        # Runs move between commands and deployments, but between deployments only on one user's embedded server.
        has_command = any(queue.startswith(OWN_QUEUE_PREFIX) for queue in (task_queue, self.task_queue))
        if task_queue != self.task_queue and not has_command and not self.is_embedded:
            raise UnprovenError(f"its progress is from the task queue {task_queue}")

    async def _predecessor(self, run_id: str, resumed_from: str) -> WorkflowExecutionDescription:
        found = await find(self.temporal, resumed_from) if resumed_from else None
        if found and ids.successor_id(found.id, found.run_id) == run_id:
            return found
        # Its id may have been used again since.
        for older in await _executions(self.temporal, found.id) if found else ():
            if ids.successor_id(older.id, older.run_id) == run_id:
                if found := await find(self.temporal, older.id, older.run_id):
                    return found
        raise UnprovenError("it is not the successor of a run that Temporal has")

    async def _state(self, run: WorkflowExecutionDescription) -> State:
        try:
            state = await records.state(self.temporal, ids.exact(run.id, run.run_id))
        except (ResumeError, ValueError) as error:
            raise UnprovenError(str(error).splitlines()[0].rstrip(".")) from None
        if isinstance(state, records.Unstarted):
            input, _, given = await records.arguments(self.temporal, run)
            start = Start.model_validate(given or {})
            if start.progress and not start.is_parents(bool(run.parent_id)):
                await self.check_resume(run.id, run.workflow_type, input, start)
        return state

    async def _check_progress(self, claimed: Object, recorded: Object) -> None:
        if claimed["run"] != recorded["run"]:
            raise UnprovenError("its `run` is not the recorded one")
        await self._check_journal(claimed["journal"], recorded["journal"])

    async def _check_journal(self, claimed: Journal, recorded: Journal) -> None:
        for key, entry in claimed.items():
            await self._check_entry(key, entry, recorded.get(key, {}))

    async def _check_entry(self, key: str, claimed: Entry, recorded: Entry) -> None:
        """An entry, an item or a compensation."""
        given = [*(name for name in _VALUES if name in claimed), *filter(claimed.get, _FLAGS)]
        if any(name not in recorded or claimed[name] != recorded[name] for name in given):
            raise UnprovenError(f"no worker has recorded its result for {key!r:.100}")
        for inner in ("items", "steps"):
            await self._check_journal(claimed.get(inner, {}), recorded.get(inner, {}))
        if "undo" in claimed:
            await self._check_entry(key, claimed["undo"], recorded.get("undo", {}))
        if "resume" in claimed and claimed["resume"] != recorded.get("resume"):
            child = await find(self.temporal, claimed["child"])
            if not child or not child.parent_id:
                raise UnprovenError(f"Temporal doesn't have the subflow of {key!r:.100}")
            await self._check_progress(claimed["resume"], dict(await self._state(child)))


async def _executions(temporal: Client, workflow_id: str) -> list[WorkflowExecution]:
    return [found async for found in temporal.list_workflows(f"WorkflowId = {quoted(workflow_id)}")]
