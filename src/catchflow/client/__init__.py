"""Starting, inspecting and recovering runs. The command line is a thin layer over this."""

from catchflow.client.api import Client, connect, run
from catchflow.client.incidents.dismissing import NotUnresolvedError
from catchflow.client.incidents.shapes import Dismissed, Incident, IncidentDetails, IncidentResume
from catchflow.client.recovery.consent import RepeatsWritesError
from catchflow.client.recovery.dead_letters import BeingReplayedError
from catchflow.client.runs.approvals import DecisionError
from catchflow.client.runs.events import EventError
from catchflow.client.runs.retrying import NotRetryingError
from catchflow.client.shapes import (
    Circuit,
    DeadLetter,
    Decision,
    DiscardReport,
    ErrorRecord,
    LogLine,
    ReplayReport,
    Retried,
    RunPage,
    RunRecord,
    RunSummary,
    ScheduleRecord,
    SentEvent,
    StepRecord,
    SubmissionRecord,
    Variable,
)
from catchflow.history.records import NotFoundError

__all__ = [
    "BeingReplayedError",
    "Circuit",
    "Client",
    "DeadLetter",
    "Decision",
    "DecisionError",
    "DiscardReport",
    "Dismissed",
    "ErrorRecord",
    "EventError",
    "Incident",
    "IncidentDetails",
    "IncidentResume",
    "LogLine",
    "NotFoundError",
    "NotRetryingError",
    "NotUnresolvedError",
    "RepeatsWritesError",
    "ReplayReport",
    "Retried",
    "RunPage",
    "RunRecord",
    "RunSummary",
    "ScheduleRecord",
    "SentEvent",
    "StepRecord",
    "SubmissionRecord",
    "Variable",
    "connect",
    "run",
]
