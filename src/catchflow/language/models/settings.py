"""A project's `catchflow.yaml`."""

from typing import Annotated

from pydantic import Field

from catchflow.language.models.connections import Connection
from catchflow.language.models.fields import Model, Name, OneOrMany, OrText, Text
from catchflow.language.models.flows import Activities, Defaults, OnFailure, OnFailureSetting
from catchflow.language.models.guardrails import Credits
from catchflow.language.models.policy import AccessPolicy
from catchflow.language.models.retries import Retry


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
    modules: OneOrMany[str] = Field([], description="Python modules or files with custom steps and flows.")
