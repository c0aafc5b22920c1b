"""A project's `catchflow.yaml`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from catchflow.language.models.fields import Model, Name, OneOrMany, OrText, Text
from catchflow.language.models.flows import Activities, Defaults, OnFailure, OnFailureSetting
from catchflow.language.models.guardrails import CircuitSetting, Credits, RateLimit
from catchflow.language.models.policy import Policy
from catchflow.language.models.retries import Retry


class BasicAuth(Model):
    username: Text
    password: Text


class HeaderAuth(Model):
    name: str
    value: Text


class OAuth2(Model):
    """The client credentials grant."""

    token_url: str
    client_id: Text
    client_secret: Text
    scope: str | None = None
    audience: str | None = None
    credentials_in_body: bool = False


class Auth(Model):
    bearer: Text | None = None
    basic: BasicAuth | None = None
    header: HeaderAuth | None = None
    oauth2: OAuth2 | None = None

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if len(self.given(*self.keys())) != 1:
            raise ValueError(f"give exactly one of {', '.join(self.keys())}")
        return self


class Connection(Model):
    """Where a service is and how to log in. Only workers read it, so none of it enters a run's history."""

    url: str = Field(
        description="For HTTP, the base of steps' URLs and the only origin given the credentials."
    )
    headers: dict[str, Text] = {}
    auth: Auth | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    proxy: str | None = None
    circuit: CircuitSetting | None = None
    rate_limit: RateLimit | None = None
    sender: str | None = Field(None, alias="from", description="For mail: the sender's address.")
    known_hosts: str | None = Field(None, description="For SFTP: a file of trusted host keys.")
    host_key: str | None = Field(None, description="For SFTP: the server's public key.")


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
    policy: Policy = Field(default_factory=Policy)
    messages: dict[str, Text] = {}
    activities: Activities = "shared"
    modules: OneOrMany[str] = Field([], description="Python modules or files with custom steps and flows.")
