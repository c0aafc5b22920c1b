"""The task queues whose hand-written workflows a project looks after."""

from typing import Annotated, Self

from pydantic import Field, StrictInt, model_validator

from catchflow.language.models.fields import Model, OneOrMany
from catchflow.language.models.flows import OnFailureSetting
from catchflow.language.models.temporal_names import TaskQueue, TemporalName

STUCK_AFTER_ATTEMPTS = 10
_PREFIX = "watch:"


class Watch(Model):
    """Gives the workflows of a task queue an on-error flow and incidents.

    In an alert, `flow` is the workflow's type and `role` is `workflow`. The error's `step` is the activity
    that failed, its `code` is that failure's type, and its `body` has the `details` and the chain of
    `causes`. Payloads that Catchflow can't decode show as [unreadable: ENCODING].

    Workers look every 20 s, and describe 100 open workflows in turn. Among more, a failing activity or a
    missing worker is found later, and so is a failing task before Temporal 1.30. The list of runs has the
    latest 500 watched failures, and incidents have all until Temporal's retention ends. A workflow whose
    type has a colon is not in `runs` or `show`.
    """

    task_queue: TaskQueue
    workflows: OneOrMany[TemporalName] = Field([], description="Only these workflow types. By default, all.")
    on_failure: OnFailureSetting | None = Field(None, description="By default, the project's.")
    stuck_after_attempts: Annotated[StrictInt, Field(ge=1)] = Field(
        STUCK_AFTER_ATTEMPTS,
        description="A workflow is stuck once an activity has failed this often in a row. Paused activities and "
        "benign errors don't count.",
    )

    def covers(self, workflow_type: str) -> bool:
        return workflow_type in self.workflows or not (
            self.workflows or workflow_type.startswith("catchflow:")
        )

    @model_validator(mode="after")
    def _only_failures(self) -> Self:
        for key in self.on_failure.written().keys() - {"flow", "notify", "group"} if self.on_failure else ():
            raise ValueError(f"a watch sees no successes, so its `on_failure` can't have `{key}`")
        return self


def plan_name(task_queue: str) -> str:
    """The name of a watch's plan, which holds only its on-error flow."""
    return _PREFIX + task_queue
