"""The web console: pages rendered on the server, behind the API's access rules.

It loads nothing from the internet, follows the system's light or dark setting, fits a phone, and works by
keyboard. Data from runs is always shown as text. Lists, figures and banners cover the server's task queue,
and any run of the namespace can be opened by its id. Whatever is cut off says so on its page.

A run's page refreshes every second until the run ends, and the dashboard every ten; typing, ticks and the
focus stay where they are. Times are in the browser's zone. Without JavaScript, pages don't refresh and
times are in UTC.

A form that is sent after its session has ended is kept, up to 1 MiB, until its sender has signed in again.
A run's diagram is of the flow as that run has it; runs of 0.3.0 and earlier have none.
"""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from catchflow.client.monitoring.ended_runs import EndedRuns
from catchflow.client.monitoring.letter_counts import LetterCounts
from catchflow.console import variables
from catchflow.console.dead_letters import letters, matching
from catchflow.console.flows import details as flow_details
from catchflow.console.overview import banners, dashboard, incidents
from catchflow.console.repair import many_runs, one_run
from catchflow.console.runs import details as run_details
from catchflow.console.runs import items, lists
from catchflow.console.site import detours
from catchflow.console.site.answers import Answers


def install(app: FastAPI) -> None:
    """Add the console to an app from `catchflow.api.app.create_app`."""
    deployment = app.state.deployment
    app.state.ended_runs = EndedRuns(deployment.client.cluster.temporal, task_queue=deployment.task_queue)
    app.state.letter_counts = LetterCounts(deployment.client.cluster.temporal, deployment.task_queue)
    app.state.bulk_replays = matching.recent_replays()
    app.state.answers, app.state.explain = Answers(), detours.explain
    for pages in (
        incidents,
        dashboard,
        banners,
        lists,
        run_details,
        items,
        many_runs,
        one_run,
        letters,
        matching,
        variables,
        flow_details,
        detours,
    ):
        app.include_router(pages.router)
    app.mount("/assets", StaticFiles(directory=Path(__file__).with_name("static")))
