"""The web console: pages rendered on the server, behind the API's access rules."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from catchflow.client.monitoring.ended_runs import EndedRuns
from catchflow.client.monitoring.letter_counts import LetterCounts
from catchflow.console import (
    banners,
    bulk_resume,
    dashboard,
    dead_letters,
    detours,
    flows,
    incidents,
    items,
    matching_letters,
    repairing,
    run_lists,
    runs,
    variables,
)
from catchflow.console.answers import Answers


def install(app: FastAPI) -> None:
    """Add the console to an app from `catchflow.api.app.create_app`."""
    deployment = app.state.deployment
    app.state.ended_runs = EndedRuns(deployment.client.cluster.temporal, task_queue=deployment.task_queue)
    app.state.letter_counts = LetterCounts(deployment.client.cluster.temporal, deployment.task_queue)
    app.state.bulk_replays = matching_letters.recent_replays()
    app.state.answers, app.state.explain = Answers(), detours.explain
    for pages in (
        incidents,
        dashboard,
        banners,
        run_lists,
        runs,
        items,
        bulk_resume,
        repairing,
        dead_letters,
        matching_letters,
        variables,
        flows,
        detours,
    ):
        app.include_router(pages.router)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("static")))
