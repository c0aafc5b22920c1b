"""Routes for incidents, and for dismissing a run."""

from typing import Annotated

from fastapi import Body, Query, Request, Response
from pydantic import AwareDatetime, Field
from typing_extensions import TypedDict

from catchflow.api.refusals import Refusal
from catchflow.api.routing import Deployed, Signed, Waits, answer, api_router
from catchflow.client.incidents import dismissing
from catchflow.client.incidents.resuming import RATE
from catchflow.client.incidents.shapes import Dismissed, Incident, IncidentDetails, IncidentResume
from catchflow.engine.start import MAX_COMMENT_LENGTH

router = api_router("Incidents")


class IncidentList(TypedDict):
    incidents: list[Incident]


class ResumeIncident(Signed):
    """How fast to resume an incident's runs, and whether writes may be sent again."""

    repeat_writes: bool | dict[str, str] = Field(
        False,
        description="Allow writes that have finished, or may have, to be sent again: all, or by `source` "
        "the `consent` that an earlier resume gave in `left_out`.",
    )
    rate: float = Field(RATE, gt=0, le=1000, description="Runs a second.")


class Dismiss(Signed):
    """Why a failure is given up."""

    comment: str = Field(pattern=r"\S", max_length=MAX_COMMENT_LENGTH)


class DismissIncident(Dismiss):
    """Why an incident is given up, and up to which of its failures."""

    until: AwareDatetime | None = Field(
        None,
        strict=False,
        description="Leave later failures in it. Give the `last` that you saw.",
        examples=[None],
    )


@router.get("/incidents", response_model=IncidentList)
async def list_incidents(deployment: Deployed) -> Response:
    """Unresolved runs and dead letters, grouped by cause, the largest first."""
    return answer({"incidents": await deployment.incidents.listed()})


@router.get("/incidents/{id}", response_model=IncidentDetails)
async def get_incident(
    deployment: Deployed, id: str, limit: Annotated[int, Query(ge=0, le=10_000)] = 50
) -> Response:
    return answer(await deployment.incidents.details(id, limit))


@router.post("/incidents/{id}/resume", status_code=202, response_model=IncidentResume)
async def resume_incident(
    request: Request,
    deployment: Deployed,
    waiting: Waits,
    id: str,
    resume: Annotated[ResumeIncident, Body(default_factory=ResumeIncident)],
) -> Response:
    """Tries one run, then resumes the rest. With `wait`, answers 200 once all are started or it has stopped.

    It goes on in the background. If the server stops, what it had not started is still in the incident.
    """
    resumes = deployment.incident_resumes
    if not await deployment.resume_incident(id, resume.author(request), resume.repeat_writes, resume.rate):
        raise Refusal(409, "being_resumed", f"{id} is being resumed already. See /api/incidents/{id}/resume.")
    if waiting.wait:
        await resumes.wait(id, waiting.timeout)
    status = 202 if resumes.is_going(id) else 200
    return answer(resumes.progress(id), status, {"Location": f"/api/incidents/{id}/resume"})


@router.get("/incidents/{id}/resume", response_model=IncidentResume)
async def get_incident_resume(deployment: Deployed, id: str) -> Response:
    """The latest resume of it that this server has made."""
    if not (progress := deployment.incident_resumes.progress(id)):
        raise Refusal(404, "not_found", f"This server has not resumed {id!r:.100} since it started.")
    return answer(progress)


@router.delete("/incidents/{id}/resume", response_model=IncidentResume)
async def stop_incident_resume(request: Request, deployment: Deployed, id: str) -> Response:
    """Stops an incident's resume from starting more runs. Those that have been started go on."""
    deployment.incident_resumes.stop(id, request.state.caller.name)
    return await get_incident_resume(deployment, id)


@router.post("/incidents/{id}/dismiss", response_model=Dismissed)
async def dismiss_incident(request: Request, deployment: Deployed, id: str, why: DismissIncident) -> Response:
    """Gives up its runs, and discards its dead letters."""
    until = why.until.timestamp() if why.until else None
    return answer(await dismissing.dismiss(deployment.incidents, id, why.name(request), why.comment, until))


@router.post("/runs/{id:path}/dismiss", response_model=Dismissed)
async def dismiss_run(request: Request, deployment: Deployed, id: str, why: Dismiss) -> Response:
    return answer(await dismissing.dismiss(deployment.incidents, id, why.name(request), why.comment))
