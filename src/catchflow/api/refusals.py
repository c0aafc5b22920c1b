"""The one shape of the API's errors, and the status that each of our exceptions gets."""

from collections.abc import Awaitable, Callable
from typing import Any, NotRequired

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from temporalio.service import RPCError
from typing_extensions import TypedDict

from catchflow.client.deployment import KeyReusedError
from catchflow.client.incidents.dismissing import NotUnresolvedError
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.dead_letters import BeingReplayedError
from catchflow.client.runs.approvals import DecisionError
from catchflow.client.runs.events import EventError
from catchflow.client.runs.retrying import NotRetryingError
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import UnreachableError
from catchflow.language.errors import CatchflowError, ResumeError, StepError
from catchflow.language.loading.problems import LoadError, dotted
from catchflow.language.schemas import in_one_line
from catchflow.storage.store import StoreUnavailableError

_MAX_FIELDS = 20
_CODES = {404: "not_found", 405: "method_not_allowed"}
_EVENT_STATUSES = {"unknown_event": 404, "ended": 410, "too_large": 413, "too_many_events": 429}
_PLAINER = {
    "extra_forbidden": "is not known here (see /api/docs)",
    "missing": "is required",
    "model_attributes_type": "wanted a JSON object",
    "model_type": "wanted a JSON object",
}


class BadField(TypedDict):
    """A field of the request, and what is wrong with it."""

    field: str
    message: str


class Reason(TypedDict):
    """Why a request was refused."""

    code: str
    message: str
    fields: NotRequired[list[BadField]]
    # The run that is in the way.
    run: NotRequired[str]
    # The writes that would be sent again: those that may have gone through, and those that did.
    in_doubt: NotRequired[list[str]]
    repeated: NotRequired[list[str]]
    # Finished writes that a correction may leave behind.
    stranded: NotRequired[list[str]]


class Refused(TypedDict):
    """The body of every error. Its `code` depends on the status:

    - 400: `bad_request`.
    - 401: `unauthorized`, `bad_signature`.
    - 403: `forbidden` for the token's role, `foreign_host` for the Host header, `cross_site` for another
      site's request.
    - 404: `not_found`.
    - 409: `key_reused`, `already_resumed` and `being_replayed`, where `run` names the run that exists;
      `ended`, `not_resumable`, `not_waiting`, `not_unresolved`, `not_paused`, `being_resumed` and
      `invalid_flow`; and `repeats_writes`, where `in_doubt` and `repeated` list the writes.
    - 413: `too_large`. 415: `not_json`.
    - 422: `invalid_input` and `invalid_request`, where `fields` names up to 20 mistakes in a value, and
      `too_large`. No run was started.
    - 503: `unavailable`. Temporal, the store or a worker did not answer. A start may have gone through, so
      repeat it under its key.
    """

    error: Reason


class Refusal(HTTPException):
    """An error answer, which any route may raise. `more` goes into the error beside its code and message."""

    def __init__(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None, **more: Any
    ) -> None:
        super().__init__(status, message, headers)
        self.error = {"code": code, "message": message, **more}

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.error}, self.status_code, self.headers)


def _bad_field(found: dict[str, Any]) -> BadField:
    where, *inside = found["loc"]
    message = _PLAINER.get(found["type"], found["msg"].removeprefix("Value error, "))
    return {"field": dotted(tuple(inside))[:200] or where, "message": message}


def refusal_of(error: Exception) -> Refusal:
    """The error answer that an exception leads to."""
    match error:
        case Refusal():
            return error
        case HTTPException():
            code = _CODES.get(error.status_code, "bad_request")
            return Refusal(error.status_code, code, error.detail, dict(error.headers or {}))
        case RequestValidationError():
            fields = [_bad_field(found) for found in error.errors()[:_MAX_FIELDS]]
            return Refusal(422, "invalid_request", f"Invalid request: {in_one_line(fields)}.", fields=fields)
        case StepError():
            found = error.error
            fields = found["body"] or [{"field": "input", "message": found["message"]}]
            return Refusal(422, found["code"], found["message"], fields=fields)
        case NotFoundError():
            return Refusal(404, "not_found", str(error))
        case KeyReusedError():
            return Refusal(409, "key_reused", str(error), run=error.run_id)
        case LoadError():
            return Refusal(409, "invalid_flow", str(error))
        case RepeatsWritesError():
            writes = {"in_doubt": error.in_doubt, "repeated": error.repeated, "stranded": error.stranded}
            return Refusal(409, "repeats_writes", str(error), None, **writes)
        case BeingReplayedError():
            return Refusal(409, "being_replayed", str(error), run=error.run_id)
        case ResumeError():
            return Refusal(409, "not_resumable", str(error))
        case NotUnresolvedError():
            return Refusal(409, "not_unresolved", str(error))
        case DecisionError() | NotRetryingError():
            return Refusal(409, "not_waiting", str(error))
        case EventError():
            return Refusal(_EVENT_STATUSES[error.code], error.code, str(error))
        case UnreachableError() | StoreUnavailableError():
            return Refusal(503, "unavailable", str(error), {"Retry-After": "5"})
        case RPCError():
            return Refusal(503, "unavailable", f"Temporal gave an error: {error}", {"Retry-After": "5"})
    return Refusal(400, "bad_request", str(error))


# How a refusal is shown to a person. The console puts its own in `app.state.explain`.
Explain = Callable[[Request, Refusal], Awaitable[Response]]


def is_browsing(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


async def refuse(request: Request, error: Exception) -> Response:
    """Answer an error: with a page for a browser, and with JSON for a program."""
    explain: Explain = request.app.state.explain
    refusal = refusal_of(error)
    is_api = request.scope["path"].startswith(("/api/", "/hooks/")) and refusal.status_code != 401
    return await explain(request, refusal) if is_browsing(request) and not is_api else refusal.response()


def install(app: FastAPI, explain: Explain) -> None:
    """Have the app answer exceptions as refusals. `explain` makes the page for a browser."""
    app.state.explain = explain
    for kind in (HTTPException, RequestValidationError, CatchflowError, RPCError):
        app.add_exception_handler(kind, refuse)
