"""A run's page."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Form, Request
from fastapi.responses import Response

from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.incidents.listing import incident_of, with_dismissal
from catchflow.client.recovery import advice
from catchflow.client.runs import events, timeline
from catchflow.console.flows import drawing
from catchflow.console.repair.one_run import starting_points
from catchflow.console.site import input_form
from catchflow.console.site.pages import Field, go_to, link, new_router, page, typed_in
from catchflow.history import records
from catchflow.language.compiler.diagram import Diagram
from catchflow.language.compiler.way import Way
from catchflow.language.errors import StepError
from catchflow.language.values import Object, parse_json

router = new_router()


@dataclass(frozen=True)
class _RefusedForm:
    """A form that is shown again, with what was typed."""

    step: str
    typed: dict[str, str]
    message: str
    # By the field's name.
    mistakes: dict[str, str]


@router.get("/runs/{run_id:path}")
async def shown(request: Request, deployment: Deployed, run_id: str) -> Response:
    return await _run_page(request, deployment, run_id)


async def _run_page(
    request: Request, deployment: Deployment, run_id: str, refused: _RefusedForm | None = None
) -> Response:
    record, plan = await records.record_and_plan(deployment.client.cluster.temporal, run_id)
    temporal = deployment.client.cluster.temporal
    record = await advice.advised(temporal, await with_dismissal(temporal, run_id, record), plan)
    diagram = Diagram.of(plan) if plan and plan.flow.steps else None
    ui = deployment.client.cluster.ui
    namespace = deployment.client.cluster.temporal.namespace
    return page(
        request,
        "runs/run",
        422 if refused else 200,
        refused=refused,
        asked_id=run_id,
        incident=incident_of(record),
        inputs_of=input_form.inputs_of,
        event_names=await events.names(deployment.client.cluster.temporal, record),
        run=record,
        on_cancelling=advice.on_cancelling,
        drawing=diagram and drawing.drawn(diagram, Way.of(diagram, record)),
        events=timeline.events(record, items=True),
        points=starting_points(record),
        is_known=record["flow"] in deployment.project.names,
        temporal=ui and link(link(f"{ui}/namespaces/", namespace) + "/workflows/", run_id),
    )


@router.post("/actions/cancel")
async def cancel(deployment: Deployed, run: Field) -> Response:
    return go_to(link("/runs/", run, done="cancelling" if await deployment.client.cancel(run) else "ended"))


@router.post("/actions/decide")
async def decide(
    request: Request,
    deployment: Deployed,
    run: Field,
    approved: Annotated[bool, Form()],
    step: Field,
    comment: Field = "",
) -> Response:
    """Approve or reject the approval that a run is waiting for."""
    client, by, typed = deployment.client, request.state.caller.name, await typed_in(request)
    said = comment.strip() or None
    if not approved:
        await client.reject(run, by=by, comment=said, step=step)
        return go_to(link("/runs/", run, done="decided"))
    asked = (await client.record(run))["approvals"]
    fields: dict[str, Object] = next(
        (found.get("fields", {}) for found in asked if found["step"] == step), {}
    )
    try:
        values = input_form.read(fields, typed) if fields else None
        await client.approve(run, by=by, comment=said, step=step, values=values)
    except StepError as error:
        mistakes = input_form.mistakes_of(error.error["body"] or [], fields)
        return await _run_page(request, deployment, run, _RefusedForm(step, typed, str(error), mistakes))
    return go_to(link("/runs/", run, done="decided"))


@router.post("/actions/send")
async def send(
    request: Request, deployment: Deployed, run: Field, event: Field, step: Field = "", data: Field = ""
) -> Response:
    try:
        value = parse_json(data) if data.strip() else None
        sent = await deployment.client.send(run, event, value, step=step or None)
    except (ValueError, StepError) as error:
        message = str(error) if isinstance(error, StepError) else f"The data is not JSON: {error}."
        return await _run_page(
            request, deployment, run, _RefusedForm(step, await typed_in(request), message, {})
        )
    return go_to(link("/runs/", sent["run"], done="kept" if sent["is_halted"] else "sent"))
