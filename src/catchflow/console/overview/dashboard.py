"""The dashboard, and the runs behind each of its figures."""

import asyncio
from typing import Annotated

from fastapi import Form, Query, Request
from fastapi.responses import Response
from pydantic import BaseModel, Field, NonNegativeInt

from catchflow.api.routing import Deployed
from catchflow.client.monitoring import statistics
from catchflow.client.monitoring.ended_runs import Period, with_standings
from catchflow.client.runs import standings
from catchflow.console.overview import banners
from catchflow.console.repair.many_runs import preview_matching
from catchflow.console.site.pages import PAGE_SIZE, ago, new_router, page

router = new_router()
_DAY = 86400.0
# Seconds since 1970.
Moment = Annotated[int, Field(ge=0, lt=2**36)]
# Then the page is sent with what has been read, and fills in by itself.
_PATIENCE_SECONDS = 0.5


async def _period(
    request: Request, since: str, flow: str, patience: float | None = _PATIENCE_SECONDS
) -> Period:
    period: Period = await request.app.state.ended_runs.period(ago(since) or _DAY, flow or None, patience)
    return period


@router.get("/dashboard")
async def dashboard(request: Request, deployment: Deployed, since: str = "", flow: str = "") -> Response:
    period, attention = await asyncio.gather(_period(request, since, flow), banners.gather(deployment))
    figures = statistics.figures(period)
    names = sorted({*deployment.project.names, *(ended.run["flow"] for ended in period.runs), flow} - {""})
    highest = max((slot["error_rate"] or 0 for slot in figures["over_time"]), default=0)
    return page(
        request,
        "overview/dashboard",
        figures=figures,
        is_reading=period.is_reading,
        flows=names,
        scale=next(top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if highest <= top),
        penalties=statistics.ranked_penalties(attention["penalties"] or [], period.flow),
        ranked=statistics.RANKED,
        banners=attention,
    )


class _Behind(BaseModel):
    """A figure of the dashboard. Its list and that list's bulk action are both made from this."""

    since: str = ""
    flow: str = ""
    status: str = ""
    code: str = ""
    step: str = ""
    circuit: str = ""
    retried: bool = False
    timeouts: bool = False
    after: Moment = 0
    before: Moment = 0
    skip: NonNegativeInt = 0

    @property
    def figure(self) -> statistics.Figure:
        return statistics.Figure(**self.model_dump(exclude={"since", "flow", "skip"}))


@router.get("/failures")
async def failures(request: Request, deployment: Deployed, behind: Annotated[_Behind, Query()]) -> Response:
    """List the runs behind a figure. Unlike the list of runs, this finds a run by any failure that it met."""
    temporal, period = deployment.client.cluster.temporal, await _period(request, behind.since, behind.flow)
    found, end = behind.figure.runs(period), behind.skip + PAGE_SIZE
    runs = await with_standings(temporal, found[behind.skip : end])
    return page(
        request,
        "overview/failures",
        runs=await standings.with_exact_ids(temporal, runs),
        count=len(found),
        has_failed=any(ended.run["status"] == "failed" for ended in found),
        period=period,
        behind=behind,
        next_skip=end if len(found) > end else None,
    )


@router.post("/actions/resume-figure")
async def resume_figure(
    request: Request, deployment: Deployed, behind: Annotated[_Behind, Form()]
) -> Response:
    period = await _period(request, behind.since, behind.flow, patience=None)
    failed = [ended for ended in behind.figure.runs(period) if ended.run["status"] == "failed"]
    return await preview_matching(
        request, deployment, await with_standings(deployment.client.cluster.temporal, failed)
    )
