"""The dashboard, and the runs behind each of its figures."""

import asyncio
from typing import Annotated

from fastapi import Query, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.monitoring import statistics
from catchflow.client.monitoring.ended_runs import Ended, Period
from catchflow.console import banners
from catchflow.console.pages import PAGE_SIZE, ago, new_router, page
from catchflow.console.runs import successors
from catchflow.language.durations import timestamp
from catchflow.language.values import Object

router = new_router()
_DAY = 86400.0
# Seconds since 1970.
Moment = Annotated[int, Query(ge=0, lt=2**36)]
# Then the page is sent with what has been read, and fills in by itself.
_PATIENCE_SECONDS = 0.5


async def _period(request: Request, since: str, flow: str) -> Period:
    period: Period = await request.app.state.ended_runs.period(
        ago(since) or _DAY, flow or None, _PATIENCE_SECONDS
    )
    return period


@router.get("/dashboard")
async def dashboard(request: Request, deployment: Deployed, since: str = "", flow: str = "") -> Response:
    period, attention = await asyncio.gather(
        _period(request, since, flow), banners.gather(deployment.client, deployment.task_queue)
    )
    figures: Object = statistics.figures(period)
    names = sorted({*deployment.project.names, *(ended.run["flow"] for ended in period.runs), flow} - {""})
    highest = max((slot["error_rate"] or 0 for slot in figures["over_time"]), default=0)
    return page(
        request,
        "dashboard",
        figures=figures,
        is_reading=period.is_reading,
        flows=names,
        scale=next(top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if highest <= top),
        standings=statistics.standings(attention["penalties"] or [], period.flow),
        ranked=statistics.RANKED,
        **attention,
    )


@router.get("/failures")
async def failures(
    request: Request,
    deployment: Deployed,
    since: str = "",
    flow: str = "",
    code: str = "",
    step: str = "",
    status: str = "",
    retried: bool = False,
    timeouts: bool = False,
    after: Moment = 0,
    before: Moment = 0,
    skip: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """Unlike the list of runs, this finds a run by any failure that it met, and by when it ended."""

    def matches(ended: Ended) -> bool:
        if ended.at < after or 0 < before <= ended.at:
            return False
        if code or step:
            return any(code in ("", c) and step in ("", s) for s, c, _ in statistics.failures(ended))
        if retried or timeouts:
            return ("retried" if retried else "timeouts") in ended.counts
        return ended.run["status"] in ((status,) if status else statistics.TROUBLED)

    period = await _period(request, since, flow)
    found = sorted(filter(matches, statistics.counted_runs(period)), key=lambda ended: -ended.at)
    runs = [ended.run for ended in found[skip : skip + PAGE_SIZE]]
    return page(
        request,
        "failures",
        runs=runs,
        resumed=await successors(deployment.client, runs),
        count=len(found),
        period=period,
        between=before and (timestamp(after), timestamp(before)),
        next_skip=skip + PAGE_SIZE if len(found) > skip + PAGE_SIZE else None,
    )
