"""The first page: what is broken, and the buttons that resume or dismiss it."""

import asyncio
from typing import Annotated

from fastapi import Form, Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.incidents import dismissing
from catchflow.client.incidents.listing import SAMPLED
from catchflow.client.incidents.wording import cause_of, contents, effects_of
from catchflow.console.overview import banners
from catchflow.console.site.pages import PAGE_SIZE, Field, go_to, link, new_router, page, typed_in
from catchflow.engine.causes import is_incident_id
from catchflow.engine.start import Author
from catchflow.history.records import NotFoundError
from catchflow.language.errors import CatchflowError
from catchflow.temporal.histories import find

router = new_router()
_Skip = Annotated[int, Query(ge=0)]
_WORDS = {"cause_of": cause_of, "contents": contents, "effects_of": effects_of}


@router.get("/")
async def incidents(request: Request, deployment: Deployed, skip: _Skip = 0) -> Response:
    if request.query_params.keys() & {"flow", "since"}:
        # Up to 0.3.0 the dashboard was here.
        return go_to(f"/dashboard?{request.url.query}")
    found, attention = await asyncio.gather(deployment.incidents.listed(skip), banners.gather(deployment))
    return page(
        request,
        "overview/incidents",
        incidents=found[skip : skip + SAMPLED],
        total=len(found),
        failures=sum(incident["count"] for incident in found),
        next_skip=skip + SAMPLED if len(found) > skip + SAMPLED else None,
        is_going=deployment.incident_resumes.is_going,
        banners=attention,
        **_WORDS,
    )


@router.get("/incidents/{id}")
async def incident(request: Request, deployment: Deployed, id: str, skip: _Skip = 0) -> Response:
    """An incident's page.

    Once it has ended, this still tells how its resume went, and is where an alert's link leads.
    """
    try:
        found = await deployment.incidents.details(id, PAGE_SIZE, skip)
    except NotFoundError:
        if not is_incident_id(id):
            raise
        found = None
    return page(
        request,
        "overview/incident",
        id=id,
        incident=found,
        resume=deployment.incident_resumes.progress(id),
        is_going=deployment.incident_resumes.is_going,
        next_skip=skip + PAGE_SIZE if found and found["count"] > skip + PAGE_SIZE else None,
        **_WORDS,
    )


@router.post("/actions/resume-incident")
async def resume(request: Request, deployment: Deployed, id: Field, comment: Field = "") -> Response:
    """Begin to resume an incident. A second operator's press joins the resume that is under way."""
    typed = await typed_in(request)
    consents = {
        name.removeprefix("agreed "): value for name, value in typed.items() if name.startswith("agreed ")
    }
    try:
        is_new = await deployment.resume_incident(
            id, Author(by=request.state.caller.name, comment=comment or None), consents
        )
    except NotFoundError:
        is_new = True
    return go_to(link("/incidents/", id, done="" if is_new else "joined"))


@router.post("/actions/stop-incident")
async def stop(request: Request, deployment: Deployed, id: Field) -> Response:
    deployment.incident_resumes.stop(id, request.state.caller.name)
    return go_to(link("/incidents/", id))


@router.post("/actions/dismiss")
async def dismiss(
    request: Request,
    deployment: Deployed,
    id: Field,
    comment: Field = "",
    until: Annotated[float | None, Form()] = None,
) -> Response:
    """Dismiss an incident or a run.

    With `until`, which an incident's form has, failures that came after the page was drawn stay.
    """
    dismissed = await dismissing.dismiss(deployment.incidents, id, request.state.caller.name, comment, until)
    if dismissed["refusals"]:
        raise CatchflowError(f"Dismissed {contents(dismissed)}. {' '.join(dismissed['refusals'][:3])}")
    # A run that only the store had has no page any more.
    return go_to(
        link("/runs/", id)
        if not until and await find(deployment.incidents.temporal, id)
        else link("/", done="dismissed")
    )
