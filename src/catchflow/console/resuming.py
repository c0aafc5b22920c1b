"""Resends a run's errors, or resumes many runs, after showing what would be sent twice."""

import asyncio

from fastapi import Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.recovery import consent, resuming
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.console.pages import Field, ago, go_to, link, new_router, page
from catchflow.language.errors import CatchflowError
from catchflow.language.values import Object, Record

router = new_router()
MAX_AT_ONCE = 100
_PAUSE_SECONDS = 0.2


def starting_points(record: Record) -> list[str]:
    """The steps that a resend can start from, the likeliest first. Empty text is where the run stopped."""
    if record["role"] not in ("run", "detached") or record["resumed_by"] or record["dry_run"]:
        return []
    steps = [step for step in record["steps"] if not step["path"].startswith("finally/")]
    continued = [step for step in steps if step["continued"]]
    passed = [step["id"] for step in continued if not step.get("progress", {}).get("dead_letters")]
    if record["status"] == "completed_with_errors":
        if continued:
            return passed
        # Then the errors were inside a loop's items, or a subflow.
        inner = (key.split(" ")[1] for key in record["counts"] if key.startswith("failed "))
        return list(dict.fromkeys(inner)) or [step["id"] for step in steps if "child" in step]
    if record["status"] not in ("failed", "cancelled"):
        return []
    error = record["error"] or {}
    if not record["steps"] and error.get("code") == "invalid_input":
        return []
    # A `fail` step that reacts to an earlier error would only fail again.
    return [*passed[::-1], ""] if error.get("type") == "raised" else ["", *passed]


@router.post("/actions/resend")
async def resend(
    request: Request, deployment: Deployed, run: Field, step: Field = "", agreed: Field = ""
) -> Response:
    try:
        resumption = await deployment.resumption(run, step or None)
        return go_to(link("/runs/", await resumption.start(agreed), done="resumed"))
    except RepeatsWritesError:
        effects = resumption.effects
        return page(request, "resend", run=run, step=step, effects=effects, consent=consent.needed(effects))
    except AlreadyResumedError as error:
        return go_to(link("/runs/", error.successor, done="taken"))


@router.post("/actions/preview-resume")
async def preview(request: Request, deployment: Deployed) -> Response:
    form = await request.form()
    run_ids = list(dict.fromkeys(map(str, form.getlist("run"))))
    if "matching" in form:
        run_ids = await _matching(deployment, *(str(form.get(n, "")) for n in ("flow", "code", "since")))
    elif not run_ids:
        raise CatchflowError("No run is selected. Tick the failed runs to resume.")
    rows: list[Object] = []
    for run_id in run_ids[:MAX_AT_ONCE]:
        try:
            ready = await deployment.resumption(run_id)
            facts = {
                "error": ready.record["error"],
                "effects": ready.effects,
                "consent": consent.needed(ready.effects),
            }
            rows.append({"id": run_id, "refusal": None} | facts)
        except CatchflowError as error:
            rows.append({"id": run_id, "refusal": str(error)})
    return page(request, "resume", rows=rows, has_more=len(run_ids) > MAX_AT_ONCE)


async def _matching(deployment: Deployment, flow: str, code: str, since: str) -> list[str]:
    found = []
    async for record in resuming.failed_runs(
        deployment.client.cluster.temporal, flow or None, code or None, ago(since), deployment.task_queue
    ):
        if starting_points(record):
            found.append(record["id"])
        if len(found) > MAX_AT_ONCE:
            break
    return found


@router.post("/actions/resume")
async def resume(request: Request, deployment: Deployed) -> Response:
    form = await request.form()
    run_ids = list(dict.fromkeys(map(str, form.getlist("run"))))
    if not 0 < len(run_ids) <= MAX_AT_ONCE:
        raise CatchflowError(f"Select 1 to {MAX_AT_ONCE} runs.")
    rows = []
    for number, run_id in enumerate(run_ids):
        await asyncio.sleep(bool(number) * _PAUSE_SECONDS)
        try:
            resumption = await deployment.resumption(run_id)
            started = await resumption.start(str(form.get(f"agreed {run_id}", "")))
            rows.append({"id": run_id, "started": started, "refusal": None})
        except CatchflowError as error:
            rows.append({"id": run_id, "started": None, "refusal": str(error)})
    return page(request, "started", title="Resumed", rows=rows, section="runs")
