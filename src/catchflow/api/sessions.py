"""Keeps a cookie that has been signed out from reaching the guard."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send
from temporalio.client import Client
from temporalio.service import RPCError

from catchflow.api.access import Access
from catchflow.api.guard import COOKIE
from catchflow.api.refusals import Refusal, refuse
from catchflow.client.operations.sign_outs import is_signed_out

# These show nothing of a project, so they are not worth a call to Temporal.
_UNCHECKED = ("/assets/", "/login", "/logout")


async def drop_ended_session(scope: Scope, access: Access, temporal: Client) -> None:
    """Take the cookies off a request whose session was signed out. Raises Refusal if Temporal can't tell."""
    session = Request(scope).cookies.get(COOKIE, "")
    try:
        if access.session_holder(session) and await is_signed_out(temporal, session):
            del MutableHeaders(scope=scope)["cookie"]
    except RPCError:
        message = "Temporal does not answer, so your sign-in can't be checked. Try again in a moment."
        raise Refusal(503, "unavailable", message, {"Retry-After": "5"}) from None


class Sessions:
    """Middleware that takes the cookies off requests whose session was signed out."""

    def __init__(self, app: ASGIApp, access: Access, temporal: Client) -> None:
        self._app, self._access, self._temporal = app, access, temporal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and not scope["path"].startswith(_UNCHECKED):
            try:
                await drop_ended_session(scope, self._access, self._temporal)
            except Refusal as refusal:
                answer = await refuse(Request(scope, receive), refusal)
        await answer(scope, receive, send)
