"""Webhooks, which are signed, and the health check need no token. The list of held deliveries does."""

from fastapi import APIRouter, Request, Response
from typing_extensions import TypedDict

from catchflow.api.guard import HOOKS
from catchflow.api.refusals import Refusal, Refused
from catchflow.api.routing import Deployed, answer, api_router
from catchflow.client.operations.held_webhooks import HeldWebhook, listed
from catchflow.triggers.deliveries import Delivered, NotNowError
from catchflow.triggers.signatures import BadSignatureError

router = APIRouter(tags=["Without a token"])
held_router = api_router("Flows")


class HeldList(TypedDict):
    held_webhooks: list[HeldWebhook]


class Health(TypedDict):
    status: str


@router.post(
    HOOKS + "{name}",
    status_code=202,
    response_model=Delivered,
    responses={
        200: {"description": "The trigger's `if` turned it away. Or, with `wait`, the flow's output."},
        500: {"description": "With `wait`: the run has failed. The error has only its `code`."},
        "4XX": {"model": Refused},
    },
)
async def webhook(request: Request, name: str) -> Response:
    """Starts a flow that has a `webhook` trigger. A delivery that is sent again gets the first one's run."""
    try:
        reply = await request.app.state.webhooks.receive(name, request.headers, await request.body())
    except BadSignatureError as error:
        raise Refusal(401, "bad_signature", str(error)) from None
    except NotNowError as error:
        raise Refusal(503, "unavailable", str(error), {"Retry-After": "60"}) from None
    return answer(reply.body, reply.status)


@held_router.get("/held-webhooks", response_model=HeldList)
async def list_held_webhooks(deployment: Deployed) -> Response:
    """Deliveries that wait for their flow to be unpaused or repaired, oldest first."""
    return answer({"held_webhooks": await listed(deployment.client.cluster.temporal, deployment.task_queue)})


@router.get("/api/health", response_model=Health, responses={503: {"model": Refused}})
async def health(deployment: Deployed) -> Response:
    """200 while Temporal answers."""
    if not await deployment.temporal_answers():
        raise Refusal(503, "unavailable", "Temporal does not answer.")
    return answer({"status": "ok"})
