"""The connections of a project: where each service is, and how to log in."""

from typing import Self

from pydantic import Field, model_validator

from catchflow.language.models.fields import Model, Text
from catchflow.language.models.guardrails import CircuitSetting, RateLimit


class BasicAuth(Model):
    """Logs in with a user name and a password, by HTTP Basic authentication."""

    username: Text
    password: Text


class HeaderAuth(Model):
    """Logs in with a header of your choice, such as one that holds an API key."""

    name: str
    value: Text


class OAuth2(Model):
    """The client credentials grant.

    The token is cached. After a 401 the request goes once more with a new one, and no retry uses a token
    that met an error.
    """

    token_url: str
    client_id: Text
    client_secret: Text
    scope: str | None = None
    audience: str | None = None
    credentials_in_body: bool = False


class Auth(Model):
    """How requests log in to a service. Give exactly one method."""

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
        description="The service's address. For HTTP, it is the base of steps' URLs and the only origin given the "
        "credentials."
    )
    headers: dict[str, Text] = Field({}, description="Sent with each request.")
    auth: Auth | None = Field(None, description="One of `bearer`, `basic`, `header` and `oauth2`.")
    ca_file: str | None = Field(
        None,
        description="A private certificate authority. TLS files are relative to the project, and are read again "
        "when they change.",
    )
    cert_file: str | None = Field(None, description="The client's certificate.")
    key_file: str | None = Field(
        None, description="The client's private key. For SFTP, its passphrase is the password."
    )
    proxy: str | None = Field(
        None,
        description="An HTTP proxy. Without it, `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` apply, in "
        "either case and as curl reads them: the scheme is optional, the default port is 1080, and "
        "`no_proxy` takes domains and networks.",
    )
    circuit: CircuitSetting | None = Field(None, description="Shared by all its steps.")
    rate_limit: RateLimit | None = Field(None, description="Shared by all its steps.")
    sender: str | None = Field(None, alias="from", description="For mail: the sender's address.")
    known_hosts: str | None = Field(None, description="For SFTP: a file of trusted host keys.")
    host_key: str | None = Field(
        None, description="For SFTP: the server's public key. `ssh-keyscan` prints it."
    )
