"""Routes for open circuits and paused flows."""

from fastapi import Response
from typing_extensions import TypedDict

from catchflow.api.refusals import Refusal
from catchflow.api.routing import Deployed, answer, api_router
from catchflow.client.shapes import Circuit

router = api_router("Guardrails")


class CircuitList(TypedDict):
    circuits: list[Circuit]


@router.get("/circuits", response_model=CircuitList)
async def list_circuits(deployment: Deployed) -> Response:
    """The circuits that have had failures."""
    return answer({"circuits": await deployment.client.circuits(task_queue=deployment.task_queue)})


@router.post("/circuits/{name:path}/reset", status_code=204)
async def reset_circuit(deployment: Deployed, name: str) -> None:
    await deployment.client.reset_circuit(name, task_queue=deployment.task_queue)


@router.post("/flows/{name}/unpause", status_code=204)
async def unpause_flow(deployment: Deployed, name: str) -> None:
    """Unpauses a flow. Its triggers start runs again, and its penalty points are cleared."""
    if not await deployment.client.unpause(name, task_queue=deployment.task_queue):
        raise Refusal(409, "not_paused", f"{name} is not paused.")
