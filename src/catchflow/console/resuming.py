"""Resends a run's errors, after showing what would be sent twice."""

from fastapi import Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.recovery import consent
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.console.pages import Field, go_to, link, new_router, page
from catchflow.language.values import Record

router = new_router()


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
