"""The checks that every request passes before any route sees it, the console's too."""

from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from catchflow.api.access import Access, Caller
from catchflow.api.refusals import Refusal, refuse
from catchflow.language import callbacks
from catchflow.language.events import MAX_EVENT_BYTES
from catchflow.language.values import MAX_STORED_BYTES, spoken_size

COOKIE = "catchflow_session"
HOOKS = "/hooks/"
UPLOADS = "/api/uploads"
_READING = ("GET", "HEAD")
_WITHOUT_TOKEN = ("/api/health", "/login", "/logout")
# An upload's boundaries and headers, which come on top of its file.
_FORM_BYTES = 4096
_MAX_LOGIN_BYTES = 8192
# An event's limit is on its compact JSON, and a body may be indented or escaped.
_MAX_CALLBACK_BYTES = 4 * MAX_EVENT_BYTES
_LOCAL = Caller("local", may_operate=True)
# A route that sets one of these itself keeps its own.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Middleware that checks each request's host, origin, token and size.

    GET and HEAD need any token, and other methods an operator's. So no GET may change anything.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            # There are no WebSocket routes, and one must never be reached unchecked.
            return await self._app(scope, receive, send) if scope["type"] == "lifespan" else None

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request, answer = Request(scope, receive), self._app
        try:
            self._admit(request)
            receive = capped(request, receive, self._body_limit(scope["path"]))
        except Refusal as refusal:
            answer = await refuse(request, refusal)
        return await answer(scope, receive, send_protected)

    def _admit(self, request: Request) -> None:
        path = request.scope["path"]
        # A webhook or a callback proves itself by its signature, and comes through whatever proxy or tunnel leads here.
        if path.startswith(HOOKS) and request.method == "POST":
            return
        self.check_host(request)
        if _is_cross_site(request):
            raise Refusal(403, "cross_site", "Requests from other sites are refused.")
        if path in _WITHOUT_TOKEN:
            return
        request.state.caller = self.check_caller(request, operates=request.method not in _READING)

    def check_host(self, request: Request) -> None:
        """Raise Refusal unless the request names this server as its host."""
        if not self._access.knows_host(host := request.headers.get("host", "")):
            message = f"This server does not go by the name {host!r:.100}. Add it with --allow-host."
            raise Refusal(403, "foreign_host", message)

    def check_caller(self, request: Request, operates: bool) -> Caller:
        """Return who made the request.

        Raises Refusal if they are unknown, or if it `operates` and they may only read.
        """
        if not (caller := self._caller(request)):
            message = (
                "Send a valid token in the header `Authorization: Bearer TOKEN`, or sign in to the console."
            )
            raise Refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
        if operates and not caller.may_operate:
            raise Refusal(403, "forbidden", "This token can only read. That needs an operator's token.")
        return caller

    def _caller(self, request: Request) -> Caller | None:
        if not self._access.tokens:
            return _LOCAL
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._access.token_holder(token.strip())
        return self._access.session_holder(request.cookies.get(COOKIE, ""))

    def _body_limit(self, path: str) -> int:
        if path in _WITHOUT_TOKEN:
            return _MAX_LOGIN_BYTES
        if path.startswith(f"{callbacks.PATH}/"):
            return min(_MAX_CALLBACK_BYTES, self._access.max_body)
        return MAX_STORED_BYTES + _FORM_BYTES if path == UPLOADS else self._access.max_body


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        # Following a link, such as the one in an alert, is the one thing that another site may do.
        is_link = request.method in _READING and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not is_link
    try:
        return "origin" in headers and urlsplit(headers["origin"]).netloc.lower() != headers["host"].lower()
    except ValueError:
        return True


def capped(request: Request, receive: Receive, limit: int) -> Receive:
    """Wrap `receive`, so that a body over `limit` bytes raises Refusal."""
    too_large = Refusal(413, "too_large", f"The request's body is over the limit of {spoken_size(limit)}.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return counting
