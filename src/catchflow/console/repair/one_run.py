"""Repairs one run: resends or corrects it, after saying what that will do, or ends its wait to retry."""

from fastapi import Request
from fastapi.responses import Response
from temporalio.service import RPCError

from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.recovery import consent
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.client.runs.retrying import NotRetryingError
from catchflow.console.repair.form import RepairForm
from catchflow.console.site.pages import (
    MAX_EDITED_BYTES,
    Field,
    as_json,
    go_to,
    link,
    new_router,
    page,
    typed_in,
)
from catchflow.engine.recovery.effects import Effects
from catchflow.engine.start import Author
from catchflow.language.errors import CatchflowError
from catchflow.language.values import ReadOnlyObject, size

router = new_router()


def starting_points(record: ReadOnlyObject) -> list[str]:
    """The steps that a resend can start from, the likeliest first. Empty text is where the run stopped."""
    if not can_be_repaired(record):
        return []
    steps = [step for step in record["steps"] if not step["path"].startswith("finally/")]
    continued = [step for step in steps if step["continued"]]
    passed = [step["id"] for step in continued if not step.get("progress", {}).get("dead_letters")]
    advised = [advice["step"] for advice in record.get("advice", ())[:1] if "step" in advice]
    if record["status"] != "completed_with_errors":
        is_refused = not record["steps"] and (record["error"] or {}).get("code") == "invalid_input"
        return [] if is_refused else list(dict.fromkeys([*advised, "", *passed]))
    if continued:
        return list(dict.fromkeys([*advised, *passed]))
    # Then the errors were inside a loop's items, or a subflow.
    inner = (key.split(" ")[1] for key in record["counts"] if key.startswith("failed "))
    return list(dict.fromkeys(inner)) or [step["id"] for step in steps if "child" in step]


def can_be_repaired(record: ReadOnlyObject) -> bool:
    is_own = record["role"] in ("run", "detached") and not (record["resumed_by"] or record["dry_run"])
    return is_own and record["status"] in ("failed", "cancelled", "completed_with_errors")


@router.get("/repair")
async def shown(request: Request, deployment: Deployed, run: str, step: str = "") -> Response:
    record = await deployment.client.record(run)
    if not can_be_repaired(record):
        return go_to(link("/runs/", run))
    continued = (step["path"] for step in record["steps"] if step["continued"])
    failed_at = record["error"]["path"] if record["error"] else next(continued, None)
    form = RepairForm.offered(record, failed_at, record["steps"])
    form.step = step
    if size(record["input"]) <= MAX_EDITED_BYTES:
        form.input = as_json({} if record["input"] is None else record["input"])
    return page(request, "repair/repair", run=record, run_id=run, form=form, effects=None, section="runs")


@router.post("/actions/resend")
async def resend(request: Request, deployment: Deployed, run: Field, agreed: Field = "") -> Response:
    """Resume a run, from its page or with corrections from the repair page."""
    typed = await typed_in(request)
    form, effects = RepairForm.typed(typed), None
    try:
        resumption = await deployment.resumption(run, form.step or None, form.corrections())
        effects = resumption.effects
        # A recorded output that no longer fits its step is a surprise, though it needs no consent.
        if "agreed" in typed or not effects.edited:
            author = Author(by=request.state.caller.name, comment=form.comment)
            return go_to(link("/runs/", await resumption.start(agreed, author), done="resumed"))
    except RepeatsWritesError:
        pass
    except (CatchflowError, RPCError) as error:
        if isinstance(error, AlreadyResumedError) and "correcting" not in typed:
            return go_to(link("/runs/", error.successor, done="taken"))
        form.refuse(error)
        return await _again(request, deployment, run, form, None)
    if effects and "correcting" not in typed:
        return page(
            request, "repair/resend", run=run, form=form, effects=effects, consent=consent.needed(effects)
        )
    return await _again(request, deployment, run, form, effects)


async def _again(
    request: Request, deployment: Deployment, run_id: str, form: RepairForm, effects: Effects | None
) -> Response:
    """The form as it was typed, even if the run can't be read just now."""
    try:
        record = await deployment.client.record(run_id)
    except (CatchflowError, RPCError):
        record = None
    values = {"run": record, "run_id": run_id, "form": form, "effects": effects, "section": "runs"}
    return page(
        request,
        "repair/repair",
        200 if effects else 422,
        consent=effects and consent.needed(effects),
        **values,
    )


@router.post("/actions/retry-now")
async def retry_now(request: Request, deployment: Deployed, run: Field, comment: Field = "") -> Response:
    try:
        await deployment.client.retry_now(run, by=request.state.caller.name, comment=comment)
    except NotRetryingError:
        return go_to(link("/runs/", run, done="not-retrying"))
    return go_to(link("/runs/", run, done="retrying"))
