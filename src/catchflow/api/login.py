"""Lets a browser present a token once, in exchange for a session cookie."""

import re
from html import escape
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from temporalio.service import RPCError

from catchflow.api.access import SESSION_SECONDS, Access, new_session
from catchflow.api.guard import COOKIE
from catchflow.api.refusals import Refusal, is_browsing
from catchflow.api.routing import Deployed
from catchflow.client.operations.sign_outs import sign_out

router = APIRouter(include_in_schema=False)

_NOT_VALID = "That token is not valid."
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>Sign in to Catchflow</title>
<style>
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 22rem; margin: 15vh auto; padding: 0 1rem }}
input, button {{ font: inherit; box-sizing: border-box; width: 100%; padding: .5rem; margin-bottom: 1rem }}
</style>
<main>
<h1>Catchflow</h1>
<form method="post" action="/login">
<input type="hidden" name="next" value="{next}">
<label for="token">Access token</label>
<input id="token" name="token" type="password" autocomplete="current-password" required autofocus>
<button>Sign in</button>
<p role="alert">{problem}</p>
</form>
</main>
"""


def _own_path(target: str) -> str:
    """The target if it is a path on this site, or else `/`.

    Browsers read `//host` and `/\\host` as another site.
    """
    return target if re.fullmatch(r"/(?![/\\])[!-~]*", target) else "/"


def to_sign_in(request: Request) -> Response:
    """Lead to the sign-in page, and from there back to the page that was asked for."""
    path, query = request.scope["raw_path"], request.scope["query_string"]
    back = b"/" if request.method == "POST" else path + b"?" * bool(query) + query
    return RedirectResponse(f"/login?{urlencode({'next': back})}", 303)


async def explain(request: Request, refusal: Refusal) -> Response:
    """What a refused browser gets from a server without the console."""
    return to_sign_in(request) if refusal.status_code == 401 else refusal.response()


@router.get("/login")
async def login_page(request: Request, next: str = "/", again: bool = False) -> Response:
    if not request.app.state.access.tokens:
        return RedirectResponse(_own_path(next), 303)
    return HTMLResponse(_PAGE.format(next=escape(next), problem=_NOT_VALID if again else ""))


@router.post("/login")
async def login(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/"
) -> Response:
    """Exchange a token for a session cookie."""
    access: Access = request.app.state.access
    if not access.token_holder(token := token.strip()):
        if is_browsing(request):
            return RedirectResponse(f"/login?{urlencode({'next': next, 'again': 1})}", 303)
        raise Refusal(401, "unauthorized", _NOT_VALID)
    response = RedirectResponse(_own_path(next), 303)
    # Behind a proxy that ends TLS, only the browser's Origin says that it is there.
    is_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    # Lax, since under Strict each link in an alert would lead to this page again.
    response.set_cookie(
        COOKIE, new_session(token), SESSION_SECONDS, secure=is_https, httponly=True, samesite="lax"
    )
    return response


@router.post("/logout")
async def logout(request: Request, deployment: Deployed) -> Response:
    session, temporal = request.cookies.get(COOKIE, ""), deployment.client.cluster.temporal
    try:
        if request.app.state.access.session_holder(session):
            await sign_out(temporal, deployment.task_queue, session, SESSION_SECONDS)
    except RPCError:
        problem = "You are still signed in, because Temporal does not answer. Reload this page to try again."
        raise Refusal(503, "unavailable", problem) from None
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response
