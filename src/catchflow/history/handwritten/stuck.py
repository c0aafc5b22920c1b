"""Tells from Temporal's description of an open workflow whether it is stuck."""

import time
from typing import Literal

from temporalio.api.enums.v1 import ApplicationErrorCategory
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus

from catchflow.language.models.watches import STUCK_AFTER_ATTEMPTS

# Temporal sets it on a workflow whose tasks keep failing.
PROBLEMS = "TemporalReportedProblems"
# One lost worker costs one attempt, and a deploy perhaps a second.
_TASK_ATTEMPTS = 2
UNSERVED_SECONDS = 300
_EXPECTED = ApplicationErrorCategory.APPLICATION_ERROR_CATEGORY_BENIGN

# Its tasks fail; no worker takes its task; or this activity keeps failing.
Obstacle = Literal["task", "unserved"] | PendingActivityInfo


def obstacle(run: WorkflowExecutionDescription, attempts: int = STUCK_AFTER_ATTEMPTS) -> Obstacle | None:
    """What keeps an open workflow from going on, or None if nothing does."""
    if run.status != WorkflowExecutionStatus.RUNNING:
        return None
    described = run.raw_description
    if described.HasField("pending_workflow_task"):
        task = described.pending_workflow_task
        if task.attempt > _TASK_ATTEMPTS or PROBLEMS in run.raw_info.search_attributes.indexed_fields:
            return "task"
        if not task.HasField("started_time") and task.scheduled_time.seconds < time.time() - UNSERVED_SECONDS:
            return "unserved"
    failing = (
        pending
        for pending in described.pending_activities
        if pending.attempt > attempts
        and pending.last_failure.application_failure_info.category != _EXPECTED
        and not pending.paused
    )
    return next(failing, None)


def has_gone_on(run: WorkflowExecutionDescription, attempts: int) -> bool:
    """Whether a workflow is no longer stuck.

    A signal starts a failing task's count anew, so only a workflow with no task waiting is known to be well.
    """
    if run.status != WorkflowExecutionStatus.RUNNING:
        return True
    return not run.raw_description.HasField("pending_workflow_task") and not obstacle(run, attempts)
