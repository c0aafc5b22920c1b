"""How shared state starts an on-error flow."""

from contextlib import suppress

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.workflow import ParentClosePolicy

from catchflow.engine.start import Start
from catchflow.language.values import Object


async def start_handler(
    name: str, plan: Object, alert: Object, *, id: str, task_queue: str, summary: str
) -> None:
    """Start an on-error flow, once for each id. Of the `plan`, only its `root` counts."""
    # Anyone who can start workflows can feed shared state. Without `facts`, the worker uses its own plan.
    with suppress(WorkflowAlreadyStartedError):
        child = await workflow.start_child_workflow(
            name,
            args=[alert, {}, Start(role="on_error", plan=plan)],
            id=id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            task_queue=task_queue,
            parent_close_policy=ParentClosePolicy.ABANDON,
            static_summary=summary,
        )
        # Its failure is a dead letter. Unread, asyncio would log it too.
        child.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
