"""Starting, inspecting and recovering runs. The command line is a thin layer over this."""

from catchflow.client.api import Client, connect, run
from catchflow.client.approvals import DecisionError
from catchflow.client.shapes import (
    DeadLetter,
    Decision,
    ErrorRecord,
    LogLine,
    RunPage,
    RunRecord,
    RunSummary,
    ScheduleRecord,
    StepRecord,
    SubmissionRecord,
)
from catchflow.reading.records import NotFoundError

__all__ = [
    "Client",
    "DeadLetter",
    "Decision",
    "DecisionError",
    "ErrorRecord",
    "LogLine",
    "NotFoundError",
    "RunPage",
    "RunRecord",
    "RunSummary",
    "ScheduleRecord",
    "StepRecord",
    "SubmissionRecord",
    "connect",
    "run",
]
