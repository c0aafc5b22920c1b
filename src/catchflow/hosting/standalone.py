"""Refuses activities that a client starts without a workflow: their fields could name any secret and any host."""

from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor


class OnlyForWorkflows(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Refusing(next)


class _Refusing(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if not activity.info().workflow_id:
            raise ApplicationError("Only a run can start Catchflow's activities.", non_retryable=True)
        return await self.next.execute_activity(input)
