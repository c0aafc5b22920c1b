"""The pages of runs and submissions."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from fastapi import Form, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client import Client
from catchflow.client.recovery import resuming
from catchflow.client.runs import approvals, timeline
from catchflow.client.shapes import RunSummary
from catchflow.console.pages import PAGE_SIZE, Field, ago, go_to, link, new_router, page
from catchflow.console.resuming import starting_points

router = new_router()


async def successors(client: Client, runs: Sequence[RunSummary]) -> dict[str, str]:
    """For those of the runs that have been resumed, the run that took over. It also makes their ids exact."""
    troubled = [run for run in runs if run["ended_at"] and run["status"] != "completed"]
    traces = await asyncio.gather(*(resuming.traced(client.cluster.temporal, run) for run in troubled))
    for run, (run_id, _) in zip(troubled, traces, strict=True):
        run["id"] = run_id
    return {run_id: successor for run_id, successor in traces if successor}


@router.get("/runs")
async def listed(request: Request, deployment: Deployed, since: str = "", after: str = "") -> Response:
    names = ("status", "flow", "code", "step", "submission")
    filters = {name: request.query_params.get(name, "").strip() or None for name in names}
    start = None if (back := ago(since)) is None else timedelta(seconds=back)
    found = await deployment.client.runs(
        since=start,
        until=None,
        limit=PAGE_SIZE,
        page_token=after,
        task_queue=deployment.task_queue,
        **filters,
    )
    return page(
        request,
        "runs",
        runs=found["runs"],
        resumed=await successors(deployment.client, found["runs"]),
        next_page=found["next_page_token"],
        filters=filters | {"since": since},
        flows=sorted({*deployment.project.names, filters["flow"] or ""} - {""}),
    )


@router.get("/runs/{run_id:path}")
async def shown(request: Request, deployment: Deployed, run_id: str) -> Response:
    record, ui = await deployment.client.record(run_id), deployment.client.cluster.ui
    namespace = deployment.client.cluster.temporal.namespace
    return page(
        request,
        "run",
        run=record,
        events=timeline.events(record, items=True),
        points=starting_points(record),
        is_known=record["flow"] in deployment.project.names,
        temporal=ui and link(link(f"{ui}/namespaces/", namespace) + "/workflows/", run_id),
    )


@router.get("/submissions/{submission_id:path}")
async def submission(request: Request, deployment: Deployed, submission_id: str) -> Response:
    found = await deployment.client.submission(submission_id)
    runs = found["runs"][:PAGE_SIZE]
    return page(
        request, "submission", submission=found, runs=runs, resumed=await successors(deployment.client, runs)
    )


@router.post("/actions/cancel")
async def cancel(deployment: Deployed, run: Field) -> Response:
    return go_to(link("/runs/", run, done="cancelling" if await deployment.client.cancel(run) else "ended"))


@router.post("/actions/decide")
async def decide(
    request: Request,
    deployment: Deployed,
    run: Field,
    approved: Annotated[bool, Form()],
    step: Field,
    comment: Field = "",
) -> Response:
    temporal, by = deployment.client.cluster.temporal, request.state.caller.name
    await approvals.decide(
        temporal, run, approved=approved, by=by, comment=comment.strip() or None, step=step
    )
    return go_to(link("/runs/", run, done="decided"))
