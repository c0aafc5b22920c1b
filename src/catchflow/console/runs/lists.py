"""The list of runs, and the page of a submission."""

from datetime import timedelta
from typing import Annotated

from fastapi import Form, Query, Request
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict

from catchflow.api.routing import Deployed
from catchflow.client.runs import listing, standings
from catchflow.console.repair.many_runs import preview_matching
from catchflow.console.site.pages import PAGE_SIZE, ago, new_router, page

router = new_router()


class _Filters(BaseModel):
    """What the list shows, and so what "Resume all that match" takes."""

    model_config = ConfigDict(str_strip_whitespace=True)

    # A run's status, or `approval` for those that wait for one.
    status: str = ""
    flow: str = ""
    code: str = ""
    step: str = ""
    submission: str = ""
    since: str = ""

    def of(self, task_queue: str) -> listing.Filter:
        back, needs_approval = ago(self.since), self.status == "approval"
        return listing.Filter(
            status="waiting" if needs_approval else self.status,
            flow=self.flow,
            code=self.code,
            step=self.step,
            submission=self.submission,
            since=None if back is None else timedelta(seconds=back),
            task_queue=task_queue,
            needs_approval=needs_approval,
        )


@router.get("/runs")
async def listed(request: Request, deployment: Deployed, filters: Annotated[_Filters, Query()]) -> Response:
    temporal, after = deployment.client.cluster.temporal, request.query_params.get("after")
    found = await listing.page(temporal, filters.of(deployment.task_queue), PAGE_SIZE, after)
    return page(
        request,
        "runs/runs",
        runs=await standings.with_exact_ids(temporal, found["runs"]),
        next_page=found["next_page_token"],
        filters=dict(filters),
        flows=sorted({*deployment.project.names, filters.flow} - {""}),
    )


@router.post("/actions/resume-listed")
async def resume_listed(
    request: Request, deployment: Deployed, filters: Annotated[_Filters, Form()]
) -> Response:
    failed = filters.model_copy(update={"status": filters.status or "failed"}).of(deployment.task_queue)
    matching = [run async for run in listing.every(deployment.client.cluster.temporal, failed)]
    return await preview_matching(request, deployment, matching)


@router.get("/submissions/{submission_id:path}")
async def submission(request: Request, deployment: Deployed, submission_id: str) -> Response:
    found = await deployment.client.submission(submission_id)
    # What halts it comes first, so that it is never among those cut off.
    runs = sorted(found["runs"], key=standings.is_unresolved, reverse=True)[:PAGE_SIZE]
    runs = await standings.with_exact_ids(deployment.client.cluster.temporal, runs)
    return page(request, "runs/submission", submission=found, runs=runs)
