"""The routes that need no token: webhooks, which are signed, and the health check."""

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from catchflow.api.guard import HOOKS
from catchflow.api.refusals import Refusal, Refused
from catchflow.api.routing import Deployed, answer
from catchflow.triggers.webhooks import BadSignatureError, NotNowError

router = APIRouter(tags=["Without a token"])


class Delivered(TypedDict):
    id: str
    created: bool


class Health(TypedDict):
    status: str


@router.post(
    HOOKS + "{name}", status_code=202, response_model=Delivered, responses={"4XX": {"model": Refused}}
)
async def webhook(request: Request, name: str) -> Response:
    """Starts a flow that has a `webhook` trigger. A delivery that is sent again gets the first one's run."""
    try:
        run_id, created = await request.app.state.webhooks.receive(
            name, request.headers, await request.body()
        )
    except BadSignatureError as error:
        raise Refusal(401, "bad_signature", str(error)) from None
    except NotNowError as error:
        raise Refusal(503, "unavailable", str(error), {"Retry-After": "60"}) from None
    return answer(Delivered(id=run_id, created=created), 202)


@router.get("/api/health", response_model=Health, responses={503: {"model": Refused}})
async def health(deployment: Deployed) -> Response:
    """200 while Temporal answers."""
    if not await deployment.temporal_answers():
        raise Refusal(503, "unavailable", "Temporal does not answer.")
    return answer({"status": "ok"})
