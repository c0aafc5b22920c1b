"""Decides whether a watched execution that has failed is the end of the matter."""

import asyncio
from collections.abc import Sequence

from temporalio.api.enums.v1 import ParentClosePolicy
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from catchflow.history.handwritten.record import is_retried
from catchflow.language.models.watches import Watch
from catchflow.temporal.histories import find
from catchflow.temporal.resets import is_reset
from catchflow.temporal.visibility import own_queue_prefix

# The reason with which Temporal terminates the children of a workflow that has closed.
_WITH_PARENT = "by parent close policy"


class Chains:
    """Follows watched executions to their retries and their parents.

    It serves one sweep, and reads each parent's history once.
    """

    def __init__(self, temporal: Client, watches: Sequence[Watch], scope: str) -> None:
        self._temporal, self._watches, self._scope = temporal, watches, scope
        self._abandoned: dict[str, set[str]] = {}
        self._reading = asyncio.Lock()

    async def has_ended_with(self, run: WorkflowExecution) -> bool:
        """Whether this execution's failure is the one to report.

        It is not if it is retried, was reset, or has failed into the hands of a parent that would be
        reported.
        """
        last = await self._last_event(run)
        if not last or is_retried(last) or is_reset(last):
            return False
        parent = await find(self._temporal, run.parent_id, run.parent_run_id) if run.parent_id else None
        if not parent or not self._is_looked_after(parent):
            return True
        if last.workflow_execution_terminated_event_attributes.reason == _WITH_PARENT:
            return False
        was_gone = parent.close_time and run.close_time and parent.close_time < run.close_time
        return bool(was_gone) or run.id in await self._abandoned_by(parent)

    async def _last_event(self, run: WorkflowExecution) -> HistoryEvent | None:
        """An execution's last event, or None if it has expired.

        Asked for the closing event, Temporal would give a retry and a cron's next alike.
        """
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self._temporal.namespace, execution=run.raw_info.execution, maximum_page_size=1
        )
        service = self._temporal.workflow_service
        try:
            found = await service.get_workflow_execution_history_reverse(request, retry=True)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise
        return found.history.events[0]

    def _is_looked_after(self, run: WorkflowExecution) -> bool:
        if run.task_queue == self._scope or run.task_queue.startswith(own_queue_prefix(self._scope)):
            return True
        return any(w.task_queue == run.task_queue and w.covers(run.workflow_type) for w in self._watches)

    async def _abandoned_by(self, parent: WorkflowExecution) -> set[str]:
        """The ids of the children that it has started to run on their own."""
        async with self._reading:
            if parent.run_id not in self._abandoned:
                handle = self._temporal.get_workflow_handle(parent.id, run_id=parent.run_id)
                self._abandoned[parent.run_id] = {
                    child.workflow_id
                    async for event in handle.fetch_history_events()
                    if (
                        child := event.start_child_workflow_execution_initiated_event_attributes
                    ).parent_close_policy
                    == ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON
                }
        return self._abandoned[parent.run_id]
