"""The `temporal` step: a workflow or an activity that other workers serve."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from catchflow.language.errors import StepError
from catchflow.language.expressions import uses_secrets
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import LoadContext, Mistake, StepKind
from catchflow.language.models.fields import Templated, Timeout
from catchflow.language.models.temporal_names import TaskQueue, TemporalName
from catchflow.language.values import MAX_INLINE_BYTES, Json, Object, size, spoken_size


def _not_ours(workflow: str) -> str:
    if workflow.startswith("catchflow:"):
        raise ValueError("workflow types that start with 'catchflow:' are Catchflow's own")
    return workflow


class Temporal(StepKind):
    """Runs your own workflow or activity, and gives its result.

    A workflow runs as a child of the run. An activity has 10 minutes to be taken up, and as long to finish;
    each attempt is attempt 1 of a new activity with the same id. A failure has the type `partner` and its
    own type as `code`, and is not retried if it is marked non-retryable.
    """

    # For an activity. A workflow has no limit unless its step gives one.
    default_timeout = 600.0
    follows_defaults_timeout = False
    # A failure's type is its code.
    error_codes = None

    workflow: Templated[Annotated[TemporalName, AfterValidator(_not_ours)]] | None = None
    activity: Templated[TemporalName] | None = None
    task_queue: Templated[TaskQueue]
    args: Templated[list[Json]] = []
    id: Templated[TemporalName] | None = Field(
        None, description="The workflow's id. One that is running or has completed is not started again."
    )
    heartbeat_timeout: Templated[Timeout] | None = None
    encrypt: StrictBool = Field(False, description="Encrypt `args`, for a worker with Catchflow's converter.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        self.exactly_one("workflow", "activity")
        self.only_with("workflow", "id")
        self.only_with("activity", "heartbeat_timeout")
        # A worker believes the plan that a parent gives its child.
        if isinstance(self.args, list) and any(isinstance(a, dict) and "facts" in a for a in self.args[2:3]):
            raise ValueError("a third argument with the key 'facts' is reserved for Catchflow's subflows")
        return self

    def mistakes(self, project: LoadContext) -> Iterable[Mistake]:
        for key, written in self.written().items():
            if uses_secrets(written):
                yield (key,), "Temporal would store this secret in its history. Give it to the other worker"

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return str(written.get("workflow") or written.get("activity"))

    async def perform(self, attempt: AttemptContext) -> Json:
        """Only a run's workflow can make the call. This clears it first, and afterwards delivers its reply."""
        from catchflow.activities.dispatch.handing_over import reply_to

        attempt.doing = f"The {'workflow' if self.workflow else 'activity'} {self.workflow or self.activity}"
        attempt.sent = False
        if size(self.args) > MAX_INLINE_BYTES:
            message = f"{attempt.doing} can't take `args` of more than {spoken_size(MAX_INLINE_BYTES)}."
            raise StepError("too_large", message, type="resource", suggestion="Pass an id or a URL instead.")
        return reply_to(attempt, self.task_queue)
