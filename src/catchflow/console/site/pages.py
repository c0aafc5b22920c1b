"""What all pages share: their templates, their links, and how a refusal is shown."""

import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Form, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from catchflow.api.refusals import Refusal, is_browsing, refusal_of
from catchflow.client.monitoring import statistics
from catchflow.client.recovery import consent
from catchflow.client.runs import standings, timeline
from catchflow.language.durations import epoch, seconds, spoken, timestamp
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, bounded, to_json
from catchflow.language.wording import counted

PAGE_SIZE = 50
MAX_SHOWN_BYTES = 20_000
MAX_EDITED_BYTES = 200_000
RANGES = {
    "1h": "1 hour",
    "6h": "6 hours",
    "24h": "24 hours",
    "7d": "7 days",
    "30d": "30 days",
}
# An address only names one of these, so that a link can't put words on a page.
_NOTICES = {
    "resumed": "Resent. This is the new run; it reuses what the first one finished.",
    "taken": "That run had been resent already, so nothing more was sent. This is the run that took over.",
    "retrying": "The wait has been ended.",
    "not-retrying": "No step was waiting to retry any more.",
    "cancelling": "Asked the run to stop. Writes in flight and clean-up steps finish first.",
    "ended": "The run had ended already, so there was nothing to cancel.",
    "exists": "That form had been sent already, so nothing new was started. This is its run.",
    "decided": "Your decision is recorded.",
    "sent": "The event is sent.",
    "kept": "The event is kept, for when the run is resumed.",
    "replaying": "Replaying. Dead letters that succeed leave the list.",
    "queued": "Queued. It begins when the replay of this run's other dead letters has ended.",
    "joined": "It is being resumed already, so nothing more was started.",
    "dismissed": "Dismissed.",
    "discarded": "Discarded.",
    "reset": "The circuit is closed, so calls go through again. Runs that it stopped are yet to be resumed.",
    "unpaused": "The flow's triggers start runs again.",
    "set": "The variable is set.",
    "deleted": "The variable is deleted.",
    "saved": "Saved to the flow's file.",
    "duplicated": "This is the copy. Choose it under “If the flow fails” of any flow.",
}


def link(path: str, name: str = "", /, **query: object) -> str:
    """An address on this site. `name` is quoted, and empty parameters are left out."""
    given = urlencode({key: value for key, value in query.items() if value})
    return path + quote(name, safe="") + (f"?{given}" if given else "")


def ago(since: str) -> float | None:
    """The seconds of a time range such as `24h`, or None if it is empty."""
    try:
        return seconds(since) if since else None
    except ValueError as error:
        raise CatchflowError(f"The time range is not usable: {error}.") from None


def as_json(value: Json) -> str:
    return to_json(value, indent=2).decode()


def _shown(value: Json) -> str:
    value = bounded(value, MAX_SHOWN_BYTES)
    return value if isinstance(value, str) and value else as_json(value)


_templates = Environment(
    loader=PackageLoader("catchflow.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"link": link, "RANGES": RANGES, "epoch": epoch, "timestamp": timestamp}
_templates.tests["troubled"] = lambda step: step["continued"] or step.get("causes")
_templates.tests["unresolved"] = standings.is_unresolved
_templates.filters |= {
    "shown": _shown,
    "preview": timeline.preview,
    "compensated": timeline.compensated,
    "verdict": timeline.verdict,
    "counted": counted,
    "consequences": consent.consequences,
    "number": "{:,}".format,
    "percent": statistics.percent,
    "spoken": spoken,
    "standing": standings.label,
    "took": timeline.took,
    "duration": timeline.duration,
    "progress": lambda step: timeline.progress(step, time.time()),
}


def page(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    """Render a template, with the values that every page has."""
    shared = {
        "section": request.scope["path"].split("/")[1],
        "query": request.query_params,
        # None on the page of a refusal by the guard.
        "user": getattr(request.state, "caller", None),
        "has_tokens": bool(request.app.state.access.tokens),
        "notice": _NOTICES.get(request.query_params.get("done", "")),
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | values), status_code)


def refusal_page(request: Request, refusal: Refusal) -> HTMLResponse:
    is_action = request.method == "POST"
    return page(request, "site/refused", refusal.status_code, error=refusal.error, is_action=is_action)


async def typed_in(request: Request) -> dict[str, str]:
    """The text fields of the form that was sent."""
    return {key: value for key, value in (await request.form()).items() if isinstance(value, str)}


def go_to(address: str) -> Response:
    return RedirectResponse(address, 303)


class _Route(APIRoute):
    """Shows a refusal as a page, and redirects to any page that answers a browser's form."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                answer = await handle(request)
            except (CatchflowError, RPCError, HTTPException, RequestValidationError) as error:
                answer = refusal_page(request, refusal_of(error))
            if request.method == "POST" and isinstance(answer, HTMLResponse) and is_browsing(request):
                answer = request.app.state.answers.redirect_to_page(request.state.caller, answer)
            return answer

        return handle_or_explain


def new_router() -> APIRouter:
    return APIRouter(include_in_schema=False, route_class=_Route)


Field = Annotated[str, Form()]
