"""The console's sessions that were ended before they expired.

Each is a workflow that nobody runs and that times out with the session, so every process sees it at once.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from catchflow.language.values import digest
from catchflow.temporal.histories import find
from catchflow.temporal.protocol import SIGNED_OUT, records_queue


def _id(session: str) -> str:
    return f"{SIGNED_OUT}:{digest(session)}"


async def sign_out(temporal: Client, task_queue: str, session: str, seconds: float) -> None:
    """Refuse a session for at least so long."""
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            SIGNED_OUT,
            id=_id(session),
            task_queue=records_queue(task_queue),
            execution_timeout=timedelta(seconds=seconds),
        )


async def is_signed_out(temporal: Client, session: str) -> bool:
    return await find(temporal, _id(session)) is not None
