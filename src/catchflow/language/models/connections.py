"""The connections of a project: where each service is, and how to log in."""

from typing import Self

from pydantic import Field, model_validator

from catchflow.language.models.fields import Model, Text
from catchflow.language.models.guardrails import CircuitSetting, RateLimit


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
