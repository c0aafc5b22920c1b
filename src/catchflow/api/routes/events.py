"""Routes that send events: by a run's id with a token, and to a callback URL without one."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response
from typing_extensions import TypedDict

from catchflow.api.refusals import Refused
from catchflow.api.routing import Deployed, answer, api_router
from catchflow.client.runs import events
from catchflow.client.shapes import SentEvent
from catchflow.language.callbacks import PATH
from catchflow.language.values import Json
from catchflow.triggers.bodies import read_callback_body

router = api_router("Runs")
callback_router = APIRouter(tags=["Without a token"])

_Key = Annotated[str | None, Header(description="An event that is sent again with this key counts once.")]


class CalledBack(TypedDict):
    """The answer to a callback: the name of the event that it became."""

    event: str


@router.post("/runs/{id:path}/events/{event}", status_code=202, response_model=SentEvent)
async def send_event(
    deployment: Deployed,
    id: str,
    event: str,
    data: Annotated[Json, Body()] = None,
    step: Annotated[str | None, Query(description="The path of the one step that may take it.")] = None,
    idempotency_key: _Key = None,
) -> Response:
    """The body is the event's data. It is kept until a `wait_for` step takes it, also while the run is halted."""
    return answer(await deployment.client.send(id, event, data, id=idempotency_key, step=step), 202)


@callback_router.post(
    PATH + "/{event}/{token}",
    status_code=202,
    response_model=CalledBack,
    responses={"4XX": {"model": Refused}},
)
async def call_back(
    request: Request, deployment: Deployed, event: str, token: str, idempotency_key: _Key = None
) -> Response:
    """What `callback_url()` gives. The body is the event's data: JSON, a form, or text.

    It answers 202 if the event is accepted, now or earlier, and 404 for no such URL. It answers 410 once
    the run has completed or has left Temporal's retention, 413 or 429 past a limit, and 422 if the data
    doesn't fit the schema.
    """
    data = read_callback_body(await request.body(), request.headers.get("content-type", ""))
    await events.call_back(deployment.client.cluster.temporal, event, token, data, idempotency_key)
    return answer(CalledBack(event=event), 202)
