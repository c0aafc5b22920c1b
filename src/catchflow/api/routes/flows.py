"""Routes that list flows and schedules, and start runs."""

from typing import Annotated

from fastapi import Body, Header, Response
from pydantic import Field
from typing_extensions import TypedDict

from catchflow.api.routing import STARTS_A_RUN, Deployed, Fields, Waits, answer, api_router
from catchflow.client.shapes import ScheduleRecord
from catchflow.language.models.flows import Flow
from catchflow.language.values import Json, Object

router = api_router("Flows")


class FlowSummary(TypedDict):
    """What a caller needs to know of a flow to start it."""

    name: str
    description: str | None
    owner: str | None
    roles: list[str]
    inputs: dict[str, Object]
    triggers: list[str]


class FlowList(TypedDict):
    flows: list[FlowSummary]


class ScheduleList(TypedDict):
    schedules: list[ScheduleRecord]


class Start(Fields):
    """What a new run starts with."""

    input: Json = Field(None, examples=[{}])
    submission: Json = Field(None, description="What the run is about.", examples=[{"id": "42"}])
    dry_run: bool = Field(False, description="Reads run. Writes and notifications are shown, and not sent.")


def _summary(flow: Flow) -> FlowSummary:
    return {
        "name": flow.name,
        "description": flow.description,
        "owner": flow.owner,
        "roles": list(flow.roles),
        "inputs": flow.inputs,
        "triggers": [trigger.kind for trigger in flow.triggers],
    }


@router.get("/flows", response_model=FlowList)
async def list_flows(deployment: Deployed) -> Response:
    """The project's flows. Flows with mistakes are left out."""
    return answer({"flows": [_summary(flow) for flow in deployment.flows()]})


@router.get("/flows/{name}", response_model=FlowSummary)
async def get_flow(deployment: Deployed, name: str) -> Response:
    return answer(_summary(deployment.flow(name)))


@router.post("/flows/{name}/runs", **STARTS_A_RUN)
async def start_run(
    deployment: Deployed,
    waiting: Waits,
    name: str,
    start: Annotated[Start, Body(default_factory=Start)],
    key: Annotated[str | None, Header(alias="Idempotency-Key", min_length=1, max_length=255)] = None,
) -> Response:
    """Starts a run.

    Bad input starts nothing. A request that is repeated under its `Idempotency-Key` gets the first one's run.

    A dry run doesn't use up the real run's key, and once ended is left out of its submission.
    """
    started = await deployment.start(
        name, start.input, start.submission, key=("api", key) if key else None, dry_run=start.dry_run
    )
    return await waiting.answer(*started)


@router.get("/schedules", response_model=ScheduleList)
async def list_schedules(deployment: Deployed) -> Response:
    return answer({"schedules": await deployment.client.schedules(deployment.task_queue)})
