"""The pages of flows: their diagram, starting a run, and under `dev` changing how failures are handled."""

from collections.abc import Mapping
from pathlib import Path

from fastapi import Request
from fastapi.responses import Response
from temporalio.service import RPCError

from catchflow.api.refusals import Refusal, refusal_of
from catchflow.api.routing import Deployed
from catchflow.client.deployment import Deployment
from catchflow.client.operations import held_webhooks
from catchflow.console.flows import drawing, editing
from catchflow.console.flows.step_settings import CUSTOM, KEEP, settings_of
from catchflow.console.site import input_form
from catchflow.console.site.pages import Field, go_to, link, new_router, page, typed_in
from catchflow.history.records import NotFoundError
from catchflow.language import ids
from catchflow.language.compiler.diagram import Diagram
from catchflow.language.errors import CatchflowError, StepError
from catchflow.language.loading import documents
from catchflow.language.loading.problems import LoadError
from catchflow.language.loading.project import Project
from catchflow.language.models.flows import Notifier
from catchflow.language.models.retries import PRESETS
from catchflow.triggers.reloads import Edited

router = new_router()


@router.get("/flows")
async def listed(request: Request, deployment: Deployed) -> Response:
    project = deployment.project
    plans = {flow.name: project.plan(flow.name) for flow in deployment.flows()}
    mistakes = {name: project.problems_of(name) for name in project.names}
    try:
        held = await held_webhooks.listed(deployment.client.cluster.temporal, deployment.task_queue)
    except RPCError:
        held = None
    return page(
        request, "flows/flows", plans=plans, mistakes=mistakes, problems=project.problems(), held=held
    )


@router.get("/flows/{name}")
async def shown(request: Request, deployment: Deployed, name: str) -> Response:
    try:
        return _flow_page(request, deployment, name, {}, {})
    except LoadError as error:
        return page(request, "flows/broken_flow", name=name, problems=error.problems)
    except NotFoundError:
        # It may be in a file that is too broken to give its name.
        if not (problems := [p for p in deployment.project.problems() if Path(p.file).stem == name]):
            raise
        return page(request, "flows/broken_flow", name=name, problems=problems)


def _flow_page(
    request: Request, deployment: Deployment, name: str, typed: Mapping[str, str], mistakes: dict[str, str]
) -> Response:
    flow, project = deployment.flow(name), deployment.project
    plan, file = project.plan(name), editing.file_of(project, name)
    may_change = deployment.is_dev and request.state.caller.may_operate
    locked = editing.why_locked(project, name)
    key = plan.flow.handler or plan.flow.default_handler
    handlers = [
        other.name for other in deployment.flows() if "on_error" in other.roles and other.name != name
    ]
    return page(
        request,
        "flows/flow",
        422 if mistakes else 200,
        section="flows",
        flow=flow,
        file=file,
        problems=project.problems_of(name),
        drawing=drawing.drawn(Diagram.of(plan)),
        inputs=input_form.inputs_of(flow.inputs or {input_form.WHOLE: {"default": None}}),
        typed=typed,
        mistakes=mistakes,
        run_id=ids.new_run_id(name),
        settings=settings_of(flow, plan.flow, project.settings),
        handler=key and plan.flows[key].name,
        handlers=handlers,
        overdue_after=plan.flow.alerting.get("overdue_after"),
        notifiers=_notifiers(project, name),
        is_assigned=name in project.settings.on_failure.assign,
        policies=list(PRESETS | project.settings.retry_policies),
        may_change=may_change,
        locked=locked,
        version=editing.version(file) if may_change and file and not locked else None,
        KEEP=KEEP,
        CUSTOM=CUSTOM,
    )


def _notifiers(project: Project, name: str) -> list[Notifier]:
    """The notifiers of the included on-error flow, if that is what handles this flow's failures."""
    flow, default = project.flow(name), project.settings.on_failure
    assert flow
    own = default.assign.get(name) or flow.on_failure
    setting = default if project.plan(name).flow.default_handler else own
    return setting.notify if setting else []


@router.post("/actions/start")
async def start(request: Request, deployment: Deployed, flow: Field, run_id: Field) -> Response:
    """Start a run. The form carries the run's id, so that sending it twice starts one run."""
    typed, inputs = await typed_in(request), deployment.flow(flow).inputs
    submission = {"id": given} if (given := typed.get("submission", "").strip()) else None
    try:
        input = input_form.read(inputs, typed)
        run_id, is_new = await deployment.start(flow, input, submission, run_id, dry_run="dry_run" in typed)
    except StepError as error:
        mistakes = input_form.mistakes_of(refusal_of(error).error["fields"], inputs)
        return _flow_page(request, deployment, flow, typed, mistakes)
    return go_to(link("/runs/", run_id, done=not is_new and "exists"))


def _on_disk(deployment: Deployment, name: str) -> Project:
    """The project as it is saved now, which may be ahead of the last reload."""
    if not deployment.is_dev:
        raise Refusal(403, "forbidden", "Flows can be changed here only under `catchflow dev`.")
    project = Project.load(deployment.project.root)
    project.plan(name)
    return project


def _changed(deployment: Deployment, name: str, done: str) -> Response:
    # Now, since the next page may come before the reload that the save sets off.
    deployment.project = Edited(_on_disk(deployment, name), deployment.project)
    return go_to(link("/flows/", name, done=done))


@router.post("/actions/save-step")
async def save_step(
    request: Request, deployment: Deployed, flow: Field, step: Field, version: Field
) -> Response:
    """Write the form's settings of a step into its flow's file."""
    typed, project = await typed_in(request), _on_disk(deployment, flow)
    file = editing.unchanged_file(project, flow, version)
    model = project.flow(flow)
    assert model
    settings = settings_of(model, project.plan(flow).flow, project.settings)
    if not (setting := next((setting for setting in settings if setting.key == step), None)):
        raise CatchflowError(f"{flow} has no such step.")
    written = documents.read(file)[0]
    for key in setting.at:
        written = written[key]
    editing.save(project, file, setting.at, setting.changes(typed, written.get("retry")))
    return _changed(deployment, flow, "saved")


@router.post("/actions/save-handler")
async def save_handler(deployment: Deployed, flow: Field, version: Field, handler: Field = "") -> Response:
    project = _on_disk(deployment, flow)
    file = editing.unchanged_file(project, flow, version)
    written = documents.read(file)[0].get("on_failure")
    # Preferences such as `after` and `group` stay.
    kept = (
        {k: v for k, v in written.items() if k not in ("flow", "notify")} if isinstance(written, dict) else {}
    )
    setting = {"flow": handler} | kept if handler and kept else handler or kept or None
    editing.save(project, file, (), {} if handler == KEEP else {"on_failure": setting})
    return _changed(deployment, flow, "saved")


@router.post("/actions/duplicate")
async def duplicate(deployment: Deployed, flow: Field, name: Field, included: Field = "") -> Response:
    project, name = _on_disk(deployment, flow), name.strip()
    if not included:
        editing.duplicate(project, flow, name)
    elif notifiers := _notifiers(project, flow):
        editing.duplicate_included(project, notifiers, name)
    else:
        raise CatchflowError(f"{flow} does not use the included on-error flow.")
    return _changed(deployment, name, "duplicated")
