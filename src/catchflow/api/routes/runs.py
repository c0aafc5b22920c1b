"""Routes that read and steer runs. An id may hold slashes, so the longer paths come first."""

from typing import Annotated

from fastapi import Body, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from catchflow.api.refusals import Refusal
from catchflow.api.routing import STARTS_A_RUN, Correcting, Deployed, Signed, Waits, answer, api_router
from catchflow.client.recovery.corrections import corrections_of
from catchflow.client.recovery.resuming import AlreadyResumedError
from catchflow.client.runs.listing import MAX_PAGE, Moment, moment
from catchflow.client.shapes import (
    Decision,
    ItemOutcome,
    ItemPage,
    LogLine,
    Retried,
    RunPage,
    RunRecord,
    Status,
    SubmissionRecord,
)
from catchflow.language.values import Json

router = api_router("Runs")


def _moment(value: str) -> Moment:
    # An unescaped + in a query reads as a space.
    return moment(value.replace(" ", "+") if "T" in value else value)


_Moment = Annotated[str, AfterValidator(_moment)]


class Filters(BaseModel):
    """Which runs to list."""

    # A misspelt filter must not quietly list everything.
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    flow: str | None = None
    code: str | None = Field(None, description="The error's code.")
    step: str | None = Field(None, description="The id of the step that failed.")
    submission: str | None = None
    since: _Moment | None = Field(None, description="Still going, or ended since this time or duration.")
    until: _Moment | None = None
    task_queue: str | None = Field(None, description="Only this project's runs.")
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    page_token: str | None = None


class ItemFilters(BaseModel):
    """Which of a run's items to list."""

    model_config = ConfigDict(extra="forbid")

    step: str | None = Field(None, description="A loop, or a step inside one.")
    code: str | None = Field(None, description="The error's code.")
    status: int | None = Field(None, description="The answer's status.")
    outcome: ItemOutcome | None = None
    skip: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=MAX_PAGE)


class Log(TypedDict):
    logs: list[LogLine]


class Resume(Correcting):
    """The corrections and the consent for resuming one run."""

    input: Json = Field(None, description="The fields of the input to change.", examples=[None])


class RetryNow(Signed):
    """Which of a run's waits to retry should end now."""

    step: str | None = Field(None, description="Only this step, or those inside it.", examples=[None])


class Verdict(Signed):
    """A decision on an approval that a run is waiting for."""

    step: str | None = Field(None, description="Which approval, if several are waiting.", examples=[None])


class Approval(Verdict):
    """A decision to go on, with the values of the approval's form."""

    values: dict[str, Json] | None = Field(None, description="For the approval's `fields`.", examples=[None])


_Approval = Annotated[Approval, Body(default_factory=Approval)]
_Verdict = Annotated[Verdict, Body(default_factory=Verdict)]


@router.get("/runs", response_model=RunPage)
async def list_runs(deployment: Deployed, filters: Annotated[Filters, Query()]) -> Response:
    """Lists runs: those still going, then the last to end.

    A page may be short or empty, so go on until `next_page_token` is null. The list lags a moment behind
    the runs. Without `task_queue` it has the whole namespace, with other applications' workflows. `since`
    and `until` are a time, or how long ago, such as `2h`.

    Where Catchflow's search attributes are not registered, filters work by looking through the runs, and a
    submission is looked for among the newest 5,000 or so.
    """
    return answer(await deployment.client.runs(**dict(filters)))


@router.get("/runs/{id:path}/logs", response_model=Log)
async def get_logs(deployment: Deployed, id: str) -> Response:
    return answer({"logs": await deployment.client.logs(id)})


@router.get("/runs/{id:path}/items", response_model=ItemPage)
async def list_items(deployment: Deployed, id: str, filters: Annotated[ItemFilters, Query()]) -> Response:
    """Failed items, errors that were handled inside loops, and what was compensated there."""
    return answer(await deployment.client.items(id, **dict(filters)))


@router.get("/runs/{id:path}", response_model=RunRecord)
async def get_run(deployment: Deployed, id: str) -> Response:
    return answer(await deployment.client.record(id))


@router.post("/runs/{id:path}/cancel", **STARTS_A_RUN)
async def cancel_run(deployment: Deployed, waiting: Waits, id: str) -> Response:
    """Asks a run to stop.

    Its `compensate` and `finally` steps run, and nobody is alerted. A subflow's caller fails, and does alert.
    """
    if not await deployment.client.cancel(id):
        raise Refusal(409, "ended", f"{id} has ended already.")
    return await waiting.answer(id, created=False)


@router.post("/runs/{id:path}/resume", **STARTS_A_RUN)
async def resume_run(
    request: Request,
    deployment: Deployed,
    waiting: Waits,
    id: str,
    resume: Annotated[Resume, Body(default_factory=Resume)],
) -> Response:
    """Starts a new run that goes on from the failed step, on today's definition."""
    try:
        resumption = await deployment.resumption(
            id, resume.step, corrections_of(resume.input, resume.skip, resume.outputs)
        )
        successor = await resumption.start(resume.repeat_writes, resume.author(request))
    except AlreadyResumedError as error:
        raise Refusal(409, "already_resumed", str(error), run=error.successor) from None
    return await waiting.answer(successor)


@router.post("/runs/{id:path}/retry-now", response_model=Retried)
async def retry_now(
    request: Request,
    deployment: Deployed,
    id: str,
    asked: Annotated[RetryNow, Body(default_factory=RetryNow)],
) -> Response:
    """Ends the waits of the steps that are waiting to retry, in subflows too."""
    by = asked.name(request)
    return answer(await deployment.client.retry_now(id, step=asked.step, by=by, comment=asked.comment))


@router.post("/runs/{id:path}/approve", response_model=Decision)
async def approve(request: Request, deployment: Deployed, id: str, verdict: _Approval) -> Response:
    by, comment = verdict.name(request), verdict.comment
    return answer(
        await deployment.client.approve(id, by=by, comment=comment, step=verdict.step, values=verdict.values)
    )


@router.post("/runs/{id:path}/reject", response_model=Decision)
async def reject(request: Request, deployment: Deployed, id: str, verdict: _Verdict) -> Response:
    by = verdict.name(request)
    return answer(await deployment.client.reject(id, by=by, comment=verdict.comment, step=verdict.step))


@router.get("/submissions/{id:path}", response_model=SubmissionRecord)
async def get_submission(deployment: Deployed, id: str) -> Response:
    """Gives a submission's state and its runs.

    The state is `halted` while any run is an unresolved failure, even if a later one has completed.
    Otherwise it is the first of `paused`, `waiting`, `running`, `cancelled`, `completed_with_errors` and
    `completed` that fits an open run, or the newest run of a flow. A dismissed or rejected run counts as
    cancelled. Only runs that Temporal still retains count.
    """
    return answer(await deployment.client.submission(id))
