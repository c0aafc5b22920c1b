"""The web console: pages rendered on the server, behind the API's access rules."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from catchflow.client.monitoring.ended_runs import EndedRuns
from catchflow.console import dashboard, dead_letters, detours, flows, resuming, runs, variables
from catchflow.console.answers import Answers


def install(app: FastAPI) -> None:
    """Add the console to an app from `catchflow.api.app.create_app`."""
    deployment = app.state.deployment
    app.state.ended_runs = EndedRuns(deployment.client.cluster.temporal, task_queue=deployment.task_queue)
    app.state.answers, app.state.explain = Answers(), detours.explain
    for pages in (dashboard, runs, resuming, dead_letters, variables, flows, detours):
        app.include_router(pages.router)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("static")))
