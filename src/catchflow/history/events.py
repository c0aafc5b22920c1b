"""Folds the reports in a run's history into its log and its journal."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent, WorkflowExecutionStartedEventAttributes
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.calls.attempts import take_over
from catchflow.engine.journal import Entry, Journal
from catchflow.engine.record.building import running
from catchflow.engine.record.shapes import RunLink
from catchflow.engine.reporting import changes
from catchflow.engine.reporting.needs import Hurry, StepNeed
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.reports import Detached, End, Piece, Report, RunLog
from catchflow.history.kept.copies import events_of
from catchflow.language.values import from_json
from catchflow.storage.run_store import RunStore
from catchflow.temporal import protocol
from catchflow.temporal.endings import ActivityEnding, ending_of

_READ_AT_ONCE = 8
# What a workflow of ours records only once a first segment has run.
_COMMANDS = (
    EventType.EVENT_TYPE_MARKER_RECORDED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
    EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED,
)


@dataclass
class RunHistory:
    """The history of one execution of a run, with the log that its reports fold into."""

    temporal: Client
    run_id: str
    events: list[HistoryEvent]
    log: RunLog = field(default_factory=RunLog)
    # The on-error runs that it started as it ended.
    handlers: list[RunLink] = field(default_factory=list)
    # What steps with an activity of their own have last reported, by its id.
    steps: dict[str, bytes] = field(default_factory=dict)
    # The waits that `retry-now` has been asked to end: each one's need, and when it was due.
    hurried: set[tuple[str, float]] = field(default_factory=set)
    # It was not made of segments: an older Catchflow ran it, or another application.
    is_foreign: bool = False
    _changes: list[Parcel] = field(default_factory=list)

    @property
    def started(self) -> WorkflowExecutionStartedEventAttributes:
        return self.events[0].workflow_execution_started_event_attributes

    @property
    def continues(self) -> str | None:
        """The execution that this one took over from, if that one's history had grown too long."""
        is_continued = len(self.started.input.payloads) == protocol.CONTINUED_ARGUMENTS
        return self.started.continued_execution_run_id if is_continued else None

    def take(self, data: bytes) -> None:
        """Take a report, if it is one: anyone may send a signal, or complete an activity by hand."""
        with suppress(ValueError):
            self._take(from_json(data, type=Report))

    def _take(self, report: Report | None) -> None:
        if report and self.log.take(report) and report.changes:
            self._changes.append(report.changes)

    def step_entry(self, activity_id: str | None) -> Entry | None:
        with suppress(ValueError):
            return from_json(self.steps[activity_id], type=Entry) if activity_id in self.steps else None
        return None

    async def journal(self, store: RunStore) -> Journal:
        """The journal as the segments have reported it."""
        journal: Journal = {}
        for at in range(0, len(self._changes), _READ_AT_ONCE):
            for data in await asyncio.gather(*map(store.json_of, self._changes[at : at + _READ_AT_ONCE])):
                changes.apply(journal, from_json(data, type=list[changes.Change]))
        return journal

    async def last_journal(self, store: RunStore) -> Journal:
        """The journal, with what steps' own activities have reported and no segment has taken."""
        journal = await self.journal(store)
        for need in self.log.needs.values():
            if isinstance(need, StepNeed) and (reported := self.step_entry(need.id)):
                take_over(changes.entry_at(journal, need.at), reported)
        return journal

    async def _fold(self) -> None:
        activities: dict[int, tuple[str, bool]] = {}
        has_begun = False
        for event in self.events:
            if event.event_type in _COMMANDS and not has_begun:
                if marker_type(event) != protocol.START:
                    self.is_foreign = True
                    return
                has_begun = True
            match event.event_type:
                case EventType.EVENT_TYPE_MARKER_RECORDED:
                    await self._marker(event)
                case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
                    await self._signal(event)
                case EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                    scheduled = event.activity_task_scheduled_event_attributes
                    is_segment = scheduled.activity_type.name == protocol.SEGMENT
                    activities[event.event_id] = scheduled.activity_id, is_segment
                    if is_segment:
                        self.log.begin(scheduled.activity_id)
                case EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED:
                    child = event.start_child_workflow_execution_initiated_event_attributes
                    if isinstance(self.log.next, End) and ":" not in child.workflow_type.name:
                        self.handlers.append(running(child.workflow_id, child.workflow_type.name))
                case _:
                    if (ended := activity_ending(event)) and (report := ended[1].report):
                        activity_id, is_segment = activities[ended[0]]
                        if is_segment:
                            self.take(await opened(self.temporal, report))
                        elif activity_id in self.log.needs:
                            self.steps[activity_id] = await opened(self.temporal, report)

    async def _marker(self, event: HistoryEvent) -> None:
        details = event.marker_recorded_event_attributes.details
        if "result" in details and marker_type(event) in protocol.LOCAL_SEGMENTS:
            report = from_json(await opened(self.temporal, details["result"].payloads[0]), type=Report)
            self.log.begin(report.position.segment)
            if not isinstance(report.next, Detached):
                self._take(report)

    async def _signal(self, event: HistoryEvent) -> None:
        signal = event.workflow_execution_signaled_event_attributes
        for payload in signal.input.payloads[:1]:
            if signal.signal_name == protocol.REPORT:
                self.take(await opened(self.temporal, payload))
            elif signal.signal_name == protocol.REPORT_PIECE:
                with suppress(ValueError):
                    self._take(self.log.join(from_json(await opened(self.temporal, payload), type=Piece)))
            elif signal.signal_name == protocol.RETRY_NOW:
                with suppress(ValueError):
                    self.hurried.update(
                        from_json(await opened(self.temporal, payload), type=Hurry).due.items()
                    )


async def read(temporal: Client, workflow_id: str, execution: str | None) -> RunHistory:
    """Fetch an execution's history, and fold its reports."""
    history = RunHistory(temporal, workflow_id, await events_of(temporal, workflow_id, execution))
    await history._fold()
    return history


async def read_latest(temporal: Client, run: WorkflowExecutionDescription) -> RunHistory:
    """All that Temporal knows of a run, with the heartbeats of its activities."""
    history = await read(temporal, run.id, run.run_id)
    for activity_id, data in () if history.is_foreign else (await heartbeats(temporal, run)).items():
        if activity_id == history.log.segment:
            history.take(data)
        else:
            history.steps.setdefault(activity_id, data)
    setup = history.log.setup
    if history.continues and not history.is_foreign and (not setup or setup.lacks_progress):
        earlier = await read(temporal, run.id, history.continues)
        # A hand-written workflow may continue with as many arguments.
        if earlier.log.setup:
            earlier.log.next, earlier.handlers = history.log.next, history.handlers
            return earlier
    return history


async def heartbeats(temporal: Client, run: WorkflowExecutionDescription) -> dict[str, bytes]:
    """The JSON of each pending activity's last heartbeat, by its id."""
    return {
        pending.activity_id: await opened(temporal, pending.heartbeat_details.payloads[0])
        for pending in run.raw_description.pending_activities
        if pending.heartbeat_details.payloads
    }


async def opened(temporal: Client, payload: Payload) -> bytes:
    """A payload's data, decrypted or fetched from the store if need be."""
    codec = temporal.data_converter.payload_codec
    assert codec
    return (await codec.decode([payload]))[0].data


def marker_type(event: HistoryEvent) -> str | None:
    """The type of the local activity whose marker this is."""
    marker = event.marker_recorded_event_attributes
    if marker.marker_name != "core_local_activity":
        return None
    return str(from_json(marker.details["data"].payloads[0].data)["activity_type"])


def activity_ending(event: HistoryEvent) -> tuple[int, ActivityEnding] | None:
    """If the event ends an activity: the id of the event that scheduled it, and how it ended."""
    match event.event_type:
        case EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
            completed = event.activity_task_completed_event_attributes
            return completed.scheduled_event_id, ending_of(next(iter(completed.result.payloads), None))
        case EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED:
            failed = event.activity_task_failed_event_attributes
            return failed.scheduled_event_id, ending_of(failed.failure)
        case EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
            lost = event.activity_task_timed_out_event_attributes
            return lost.scheduled_event_id, ending_of(lost.failure)
    return None
