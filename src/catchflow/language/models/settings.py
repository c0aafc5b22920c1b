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
    json_schema: str | None = Field(None, alias="$schema")
    connections: dict[Name, Annotated[Connection, OrText("url")]] = {}
    defaults: Defaults = Field(default_factory=Defaults)
    retry_policies: dict[Name, Retry] = {}
    on_failure: Annotated[ProjectOnFailure, OrText("flow")] = Field(default_factory=ProjectOnFailure)
    credits: Credits = Field(default_factory=Credits)
    policy: AccessPolicy = Field(default_factory=AccessPolicy)
    messages: dict[str, Text] = {}
    activities: Activities = "shared"
    watch: OneOrMany[Watch] = Field([], description="Task queues with workflows that were written by hand.")
    modules: OneOrMany[str] = Field([], description="Python modules or files with custom steps and flows.")

    @field_validator("watch")
    @classmethod
    def _each_queue_once(cls, watches: list[Watch]) -> list[Watch]:
        queues = [watch.task_queue for watch in watches]
        for queue in (queue for queue in queues if queues.count(queue) > 1):
            raise ValueError(f"the task queue {queue!r} is watched twice; give it one entry")
        return watches
