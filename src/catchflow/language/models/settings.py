"""A project's `catchflow.yaml`."""

from typing import Annotated

from pydantic import Field, field_validator

from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import Model, Name, OneOrMany, OrText, Text
from catchflow.language.models.flows import Activities, Defaults, OnFailure, OnFailureSetting
from catchflow.language.models.guardrails import Credits
from catchflow.language.models.policy import AccessPolicy
from catchflow.language.models.retries import Retry
from catchflow.language.models.watches import Watch


class ProjectOnFailure(OnFailure):
    """The default for top-level runs, and under `assign` the handlers of single flows."""

    assign: dict[Name, OnFailureSetting] = {}


class Settings(Model):
    """What a project's flows share: connections, defaults, retry policies, alerts and limits."""

    json_schema: str | None = Field(None, alias="$schema")
    connections: dict[Name, Annotated[Connection, OrText("url")]] = Field(
        {}, description="Services' addresses and logins, by name."
    )
    defaults: Defaults = Field(
        default_factory=Defaults, description="The `timeout`, `retry` and `on_error` of steps that have none."
    )
    retry_policies: dict[Name, Retry] = Field({}, description="Your own retry policies, by name.")
    on_failure: Annotated[ProjectOnFailure, OrText("flow")] = Field(
        default_factory=ProjectOnFailure, description="Who is told when a flow has no `on_failure`."
    )
    credits: Credits = Field(default_factory=Credits, description="What runs may spend.")
    policy: AccessPolicy = Field(default_factory=AccessPolicy, description="What flows may reach and use.")
    messages: dict[str, Text] = Field({}, description="Your own wording for errors, by code.")
    activities: Activities = Field(
        "shared",
        description="Whether steps share Temporal activities. With `per_step`, each that does I/O has its own, "
        "with its RetryPolicy.",
    )
    watch: OneOrMany[Watch] = Field([], description="Task queues of hand-written workflows to alert on.")
    modules: OneOrMany[str] = Field([], description="Python files or modules with custom steps and flows.")

    @field_validator("watch")
    @classmethod
    def _each_queue_once(cls, watches: list[Watch]) -> list[Watch]:
        queues = [watch.task_queue for watch in watches]
        for queue in (queue for queue in queues if queues.count(queue) > 1):
            raise ValueError(f"the task queue {queue!r} is watched twice; give it one entry")
        return watches
