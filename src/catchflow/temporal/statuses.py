"""Tells open workflows from closed ones. One that is paused in Temporal is not running, but is still open."""

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

# Terms of visibility queries. None names the status Paused, which older servers refuse.
_ENDS = "('Completed', 'Failed', 'Canceled', 'Terminated', 'ContinuedAsNew', 'TimedOut')"
OPEN = f"ExecutionStatus NOT IN {_ENDS}"
CLOSED = f"ExecutionStatus IN {_ENDS}"
FAILED = "ExecutionStatus IN ('Failed', 'Terminated', 'TimedOut')"
PAUSED = f"{OPEN} AND ExecutionStatus != 'Running'"
# Temporal ends these without running any of the workflow's own code.
CUT_OFF = (WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.TIMED_OUT)


def is_paused(run: WorkflowExecution) -> bool:
    return run.status == WorkflowExecutionStatus.PAUSED


def is_open(run: WorkflowExecution) -> bool:
    return run.status == WorkflowExecutionStatus.RUNNING or is_paused(run)
