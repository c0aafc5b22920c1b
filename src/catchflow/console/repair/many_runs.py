"""Resumes many runs, after showing what would be sent twice."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from fastapi import Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.recovery import consent, resuming
from catchflow.client.runs import standings
from catchflow.client.shapes import RunSummary
from catchflow.console.site.pages import new_router, page
from catchflow.engine.start import Author
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object

router = new_router()
MAX_AT_ONCE = 100
# So that runs which can't be resumed don't hide older ones that can.
_MAX_TRIED = 500
_PAUSE_SECONDS = 0.2


async def _ticked(request: Request) -> list[str]:
    run_ids = list(dict.fromkeys(map(str, (await request.form()).getlist("run"))))
    if not 0 < len(run_ids) <= MAX_AT_ONCE:
        raise CatchflowError(f"Tick 1 to {MAX_AT_ONCE} failed runs to resume.")
    return run_ids


async def _prepared(deployment: Deployment, run_id: str) -> resuming.Resumption:
    # A colleague may have dismissed it since the list was loaded.
    await resuming.check_unresolved(deployment.client.cluster.temporal, run_id)
    ready = await deployment.resumption(run_id)
    ready.check_input()
    return ready


async def _row(deployment: Deployment, run_id: str) -> Object:
    try:
        ready = await _prepared(deployment, run_id)
    except CatchflowError as error:
        return {"id": run_id, "refusal": str(error)}
    facts = {
        "error": ready.record["error"],
        "effects": ready.effects,
        "consent": consent.needed(ready.effects),
    }
    return {"id": run_id, "refusal": None} | facts


@router.post("/actions/preview-resume")
async def preview(request: Request, deployment: Deployed) -> Response:
    rows = [await _row(deployment, run_id) for run_id in await _ticked(request)]
    return page(request, "repair/resume", rows=rows, matching=None, section="runs")


async def preview_matching(request: Request, deployment: Deployment, runs: Sequence[RunSummary]) -> Response:
    """Show what a resume of a list's unresolved runs would do.

    `runs` are all that a list has, with their standings.
    """
    failed = [run for run in runs if run["status"] == "failed"]
    unresolved = [*filter(standings.is_unresolved, failed)]
    rows, ready = [], 0
    for run in await standings.with_exact_ids(deployment.client.cluster.temporal, unresolved[:_MAX_TRIED]):
        rows.append(row := await _row(deployment, run["id"]))
        if (ready := ready + (not row["refusal"])) == MAX_AT_ONCE:
            break
    matching = {
        "failed": len(failed),
        "left_out": Counter(
            standings.label(run) or "not a run" for run in failed if not standings.is_unresolved(run)
        ),
        "more": len(unresolved) - len(rows),
    }
    return page(request, "repair/resume", rows=rows, matching=matching, section="runs")


@router.post("/actions/resume")
async def resume(request: Request, deployment: Deployed) -> Response:
    form, author, rows = await request.form(), Author(by=request.state.caller.name), []
    for number, run_id in enumerate(await _ticked(request)):
        await asyncio.sleep(bool(number) * _PAUSE_SECONDS)
        try:
            resumption = await _prepared(deployment, run_id)
            started = await resumption.start(str(form.get(f"agreed {run_id}", "")), author)
            rows.append({"id": run_id, "started": started, "refusal": None})
        except CatchflowError as error:
            rows.append({"id": run_id, "started": None, "refusal": str(error)})
    return page(request, "site/started", title="Resumed", rows=rows, section="runs")
