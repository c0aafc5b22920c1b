"""The credentials of an HTTP connection, as headers."""

import asyncio
import base64
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote_plus

import aiohttp
import httpx

from catchflow.activities.kinds.http.body import encoded
from catchflow.activities.kinds.http.messages import Request
from catchflow.activities.kinds.http.response import body_fields, content, status_error
from catchflow.activities.kinds.http.transport import Transports, connection_error
from catchflow.language.errors import StepError
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.models.connections import Connection, OAuth2
from catchflow.language.values import text

_DEFAULT_TOKEN_SECONDS = 300
_MAX_TOKEN_BYTES = 2**20
# These are everyday answers to a good token, and a loop that meets many must not ask for as many tokens.
_EVERYDAY_STATUSES = (404, 409, 410, 422, 429)


def basic(username: str, password: str, attempt: AttemptContext) -> str:
    """An Authorization header's value for a user and a password. Both forms are then redacted."""
    encoded = base64.b64encode(f"{username}:{password}".encode()).decode()
    attempt.hide(password, encoded)
    return f"Basic {encoded}"


async def credentials(connection: Connection, attempt: AttemptContext) -> dict[str, str]:
    """The headers that a connection's `auth` comes to."""
    auth = connection.auth
    if auth and auth.basic:
        return {"authorization": basic(auth.basic.username, auth.basic.password, attempt)}
    if auth and auth.header:
        attempt.hide(auth.header.value)
        return {auth.header.name.lower(): auth.header.value}
    if not auth:
        return {}
    tokens = attempt.pool(Tokens)
    token = await tokens.get(auth.oauth2, connection, attempt) if auth.oauth2 else auth.bearer
    attempt.hide(token)
    return {"authorization": f"Bearer {token}"}


@dataclass
class _Token:
    value: str = field(repr=False)
    good_until: float
    was_refused: bool = False


class Tokens:
    """OAuth 2 access tokens, each kept for nine tenths of its life."""

    def __init__(self) -> None:
        self._tokens: dict[OAuth2, _Token] = {}
        self._locks: defaultdict[OAuth2, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, grant: OAuth2, connection: Connection, attempt: AttemptContext) -> str:
        async with self._locks[grant]:
            token = self._tokens.get(grant)
            if not token or token.good_until < time.monotonic() or (token.was_refused and attempt.number > 1):
                token = self._tokens[grant] = await _fetch(grant, connection, attempt)
            return token.value

    def refused(self, grant: OAuth2, authorization: str | None, status: int | None) -> None:
        """Note that a request with this token has met an error.

        Services report a revoked token with any status, so no retry uses a token that met an error.
        """
        # Another step may have replaced it already.
        if (token := self._tokens.get(grant)) and authorization == f"Bearer {token.value}":
            token.was_refused = True
            if status not in _EVERYDAY_STATUSES:
                del self._tokens[grant]

    async def aclose(self) -> None:
        self._tokens.clear()


async def _fetch(grant: OAuth2, connection: Connection, attempt: AttemptContext) -> _Token:
    asking = attempt.for_side_request()
    asking.doing = f"The token request to {grant.token_url}"
    attempt.hide(grant.client_secret)
    form = {"grant_type": "client_credentials", "scope": grant.scope, "audience": grant.audience}
    headers = {"accept": "application/json", "content-type": "application/x-www-form-urlencoded"}
    if grant.credentials_in_body:
        form |= {"client_id": grant.client_id, "client_secret": grant.client_secret}
    else:
        headers["authorization"] = basic(
            quote_plus(grant.client_id), quote_plus(grant.client_secret), attempt
        )
    request = Request(
        "POST", httpx.URL(grant.token_url), headers, encoded({k: v for k, v in form.items() if v}).encode()
    )
    try:
        response = await attempt.pool(Transports).send(request, connection, asking)
        try:
            if response.status >= 400:
                raise await status_error(response, asking)
            body = body_fields(await content(response, asking, _MAX_TOKEN_BYTES), response, asking)["body"]
        finally:
            response.close()
    except aiohttp.ClientError as error:
        raise connection_error(error, asking) from None
    with suppress(AttributeError, TypeError, ValueError):
        lifetime = float(body.get("expires_in") or _DEFAULT_TOKEN_SECONDS)
        if token := text(body.get("access_token")):
            return _Token(token, time.monotonic() + 0.9 * lifetime)
    message = f"{asking.doing} answered {response.status} with no access_token."
    raise StepError("parse_error", message, type="data")
