"""Puts the app together."""

from importlib.metadata import version

from fastapi import FastAPI

from catchflow.api import login, refusals
from catchflow.api.access import Access
from catchflow.api.guard import Guard
from catchflow.client.deployment import Deployment


def create_app(deployment: Deployment, access: Access) -> FastAPI:
    """Routes that are added to it later pass the same guard."""
    app = FastAPI(
        title="Catchflow",
        version=version("catchflow"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.deployment, app.state.access = deployment, access
    app.add_middleware(Guard, access=access)
    refusals.install(app)
    app.include_router(login.router)
    return app
