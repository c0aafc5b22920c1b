"""Stands in for the end of Temporal's retention, which is an hour away at least."""

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

from catchflow.history.kept import index
from catchflow.language import ids
from catchflow.storage.kept_runs import KeptRuns
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.statuses import CLOSED
from tests.support.waiting import until


async def expire(temporal, run_id):
    """Have Temporal drop an ended run, and all that descends from the same first run."""
    family = ids.family(run_id)
    query = f"(WorkflowId = {quoted(family)} OR WorkflowId STARTS_WITH {quoted(family + '~')}) AND {CLOSED}"
    asked = set()

    async def is_gone():
        listed = {(run.id, run.run_id) async for run in temporal.list_workflows(query)}
        for workflow_id, execution in listed - asked:
            named = WorkflowExecution(workflow_id=workflow_id, run_id=execution)
            request = DeleteWorkflowExecutionRequest(namespace=temporal.namespace, workflow_execution=named)
            await temporal.workflow_service.delete_workflow_execution(request)
        asked.update(listed)
        return not listed and not any([await find(temporal, *run) for run in [*asked, (run_id,)]])

    await until(is_gone, 120)


async def kept_ids(temporal, scope):
    return {run.id for run in (await index.unresolved(KeptRuns.of(temporal), scope)).values()}
