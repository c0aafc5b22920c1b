"""Routes for the project's variables. Their names may hold a slash."""

from fastapi import Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from catchflow.api.routing import Deployed, Fields, answer, api_router
from catchflow.client.shapes import Variable
from catchflow.language.values import Json

router = api_router("Variables")


class VariableList(TypedDict):
    variables: list[Variable]


class NewValue(Fields):
    """A variable's new value, and how long to keep it."""

    value: Json = Field(examples=["2026-03-01T00:00:00Z"])
    ttl: str | float | None = Field(None, description="Seconds, or a duration such as 12h.", examples=[None])


@router.get("/variables", response_model=VariableList)
async def list_variables(deployment: Deployed, prefix: str = "") -> Response:
    """The project's variables. Credentials are masked."""
    found = await deployment.client.variables(prefix=prefix, task_queue=deployment.task_queue)
    return answer({"variables": found})


@router.get("/variables/{name:path}", response_model=Variable)
async def get_variable(deployment: Deployed, name: str) -> Response:
    return answer(await deployment.client.variable(name, task_queue=deployment.task_queue))


@router.put("/variables/{name:path}", status_code=204)
async def set_variable(request: Request, deployment: Deployed, name: str, new: NewValue) -> None:
    await deployment.client.set_variable(
        name, new.value, ttl=new.ttl, by=request.state.caller.name, task_queue=deployment.task_queue
    )


@router.delete("/variables/{name:path}", status_code=204)
async def delete_variable(deployment: Deployed, name: str) -> None:
    await deployment.client.delete_variable(name, task_queue=deployment.task_queue)
