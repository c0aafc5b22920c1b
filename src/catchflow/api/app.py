"""Puts the app together."""

from importlib.metadata import version

from fastapi import FastAPI

from catchflow.api import docs, login, refusals
from catchflow.api.access import Access
from catchflow.api.guard import Guard
from catchflow.api.routes import (
    dead_letters,
    events,
    flows,
    guardrails,
    hooks,
    incidents,
    runs,
    uploads,
    variables,
)
from catchflow.api.sessions import Sessions
from catchflow.client.deployment import Deployment
from catchflow.triggers.webhooks import Webhooks


def create_app(deployment: Deployment, access: Access) -> FastAPI:
    """Build the HTTP API for a deployment. Routes that are added to it later pass the same guard."""
    app = FastAPI(
        title="Catchflow",
        version=version("catchflow"),
        openapi_url=docs.SPECIFICATION,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.deployment, app.state.access, app.state.webhooks = deployment, access, Webhooks(deployment)
    app.add_middleware(Guard, access=access)
    app.add_middleware(Sessions, access=access, temporal=deployment.client.cluster.temporal)
    refusals.install(app, login.explain)
    docs.install(app)
    for module in (
        flows,
        events,
        incidents,
        runs,
        dead_letters,
        guardrails,
        variables,
        uploads,
        hooks,
        login,
    ):
        app.include_router(module.router)
    app.include_router(hooks.held_router)
    app.include_router(events.callback_router)
    return app
