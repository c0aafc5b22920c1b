"""Refuses activities that no run of ours has started for itself: their fields could name any secret and any host."""

from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor


class OnlyForWorkflows(Interceptor):
    """A worker's interceptor that refuses activities which no run has started for itself."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Refusing(next)


class _Refusing(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        if not info.workflow_id:
            raise ApplicationError("Only a run can start Catchflow's activities.", non_retryable=True)
        # Only the id that a `temporal` step gives its activity has one.
        if "~" in info.activity_id:
            message = (
                f"The task queue {info.task_queue!r} is Catchflow's own. Name that of the activity's worker."
            )
            raise ApplicationError(message, type="unknown_step", non_retryable=True)
        return await self.next.execute_activity(input)
