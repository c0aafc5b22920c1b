"""Reads the events of an old run, and of its parts, into a timeline."""

import time
from collections.abc import Iterable

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.engine.record.building import running
from catchflow.engine.reporting.needs import ChildAnswer, SlotAnswer
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.summary import Tally
from catchflow.history.events import activity_ending, marker_type
from catchflow.history.format1.marks import PART
from catchflow.history.format1.stored import mend_errors, notes_in, standing, typed
from catchflow.history.format1.timeline import Subflow, Timeline, Timer
from catchflow.history.kept.copies import events_of, find_anywhere
from catchflow.hosting.cluster import is_current
from catchflow.language.plan import Node
from catchflow.language.values import Json, Object, from_json, to_json
from catchflow.temporal import protocol
from catchflow.temporal.endings import ActivityEnding
from catchflow.temporal.histories import decoded
from catchflow.temporal.resets import was_reset
from catchflow.temporal.statuses import is_open

_CHAIN, _BATCH, _SLOW_READ, _APPROVERS = (
    "steps",
    "loop items",
    ": wait for the answer",
    ": tell the approvers",
)
_CHILD_ENDS = ("completed", "failed", "canceled", "terminated", "timed_out")


class HistoryReader:
    """Reads one execution. With `heeds_parent` false, a cancel from its parent that it never saw is left out."""

    def __init__(self, temporal: Client, timeline: Timeline, heeds_parent: bool = True) -> None:
        self._temporal, self._timeline, self._heeds_parent = temporal, timeline, heeds_parent
        # By id, the type and the argument of each activity and part. A slow read's type is empty.
        self._given: dict[str, tuple[str, Json]] = {}
        # By the id of the event that began each.
        self._activities: dict[int, str] = {}
        self._attempts: dict[int, int] = {}
        self._timers: dict[int, str] = {}
        self._subflows: dict[int, Subflow] = {}
        self._cancel_from_parent: float | None = None
        self._is_part = False

    async def read(self, run: WorkflowExecutionDescription, events: Iterable[HistoryEvent]) -> None:
        for event in events:
            await self._event(event, event.event_time.ToNanoseconds() / 1e9)
        await self._pending(run)
        for part_id in [id for id, (kind, _) in self._given.items() if kind == PART]:
            if part := await find_anywhere(self._temporal, part_id):
                events = await events_of(self._temporal, part.id, part.run_id)
                await HistoryReader(self._temporal, self._timeline).read(part, events)

    async def _first(self, payloads: Iterable[Payload]) -> Json:
        return next(iter(await decoded(self._temporal, list(payloads)[:1])), None)

    async def _summary(self, event: HistoryEvent) -> str:
        metadata = event.user_metadata
        return str(await self._first([metadata.summary])) if metadata.HasField("summary") else ""

    async def _event(self, event: HistoryEvent, at: float) -> None:
        timeline, name = self._timeline, str(event.WhichOneof("attributes"))
        found = getattr(event, name)
        match name.removesuffix("_event_attributes"):
            case "marker_recorded" if " • " in (marker_type(event) or ""):
                await self._reads(event, at)
            case "activity_task_scheduled":
                self._activities[event.event_id] = found.activity_id
                self._scheduled(
                    found.activity_id, found.activity_type.name, await self._first(found.input.payloads)
                )
            case "activity_task_started":
                self._attempts[found.scheduled_event_id] = found.attempt
            case "activity_task_canceled":
                self._never_began(self._activities[found.scheduled_event_id])
            case "timer_started":
                self._timers[event.event_id] = summary = await self._summary(event)
                timeline.timers[summary] = Timer(at + found.start_to_fire_timeout.ToNanoseconds() / 1e9)
            case "timer_fired":
                timeline.timers[summary := self._timers[found.started_event_id]].fired = at
                if summary.endswith(_SLOW_READ):
                    timeline.activities[timeline.steps[summary.removesuffix(_SLOW_READ)].activity] = at
            case "workflow_execution_signaled" if (
                found.signal_name == "report" and len(found.input.payloads) == 2
            ):
                sender, news = await decoded(self._temporal, found.input.payloads)
                self._report(sender, news, at)
            case "workflow_execution_signaled" if found.signal_name in ("approve", "reject"):
                decision = await self._first(found.input.payloads)
                timeline.decisions.append((at, found.signal_name == "approve", decision))
            case "workflow_execution_update_completed":
                if decision := await self._first(found.outcome.success.payloads):
                    timeline.decisions.append((at, decision["approved"], decision))
            case "workflow_execution_cancel_requested" if not self._is_part:
                if found.HasField("external_workflow_execution") and not self._heeds_parent:
                    self._cancel_from_parent = at
                else:
                    timeline.cancelled = at
            case "workflow_task_completed" if self._cancel_from_parent:
                timeline.cancelled = self._cancel_from_parent
            case "workflow_execution_started":
                self._is_part = found.workflow_type.name == PART
            case "start_child_workflow_execution_initiated":
                await self._child(event)
            case "child_workflow_execution_started" if found.initiated_event_id in self._subflows:
                self._subflows[found.initiated_event_id].execution = found.workflow_execution.run_id
            case kind if kind.removeprefix("child_workflow_execution_") in _CHILD_ENDS:
                if subflow := self._subflows.get(found.initiated_event_id):
                    subflow.answer, subflow.ended = await answer_in(self._temporal, event), at
                elif kind.endswith("completed") and found.workflow_type.name == PART:
                    self._report(
                        found.workflow_execution.workflow_id, await self._first(found.result.payloads)
                    )
            case _ if ended := activity_ending(event):
                await self._ended(*ended, at)

    async def _reads(self, event: HistoryEvent, at: float) -> None:
        """Read the marker of a local activity.

        A local activity made the first attempt of a read, and of the reads straight after it.
        """
        details, timeline = event.marker_recorded_event_attributes.details, self._timeline
        activity = from_json(details["data"].payloads[0].data)["activity_id"]
        first = (await self._summary(event)).partition(", ")[0] or activity.rpartition(" #")[0]
        step = first.rpartition("/")[2]
        if "result" not in details:
            timeline.activities[activity] = at
        outcomes = await self._first(details["result"].payloads) if "result" in details else [None]
        for node, outcome in zip(self._onward_from(step), outcomes, strict=False):
            timeline.note(path := first.removesuffix(step) + node.id, outcome or {"sending": True}, activity)
            self._given[activity] = "", path

    def _onward_from(self, step: str) -> list[Node]:
        flow = self._timeline.flow
        blocks = [flow.steps, flow.finally_]
        for node in flow.nodes():
            blocks += (*node.blocks.values(), *(rule.steps for rule in node.rules), node.compensate)
        return next(block[at:] for block in blocks for at, node in enumerate(block) if node.id == step)

    def _scheduled(self, activity: str, kind: str, given: Json) -> None:
        self._given[activity] = kind, given
        if kind == _CHAIN:
            self._report(activity, {_first_step(given): {"sending": True}})
        elif is_call(given):
            self._note_standing(activity, None, 0)

    def _never_began(self, activity: str) -> None:
        kind, given = self._given[activity]
        if kind == _CHAIN:
            self._report(activity, {_first_step(given): {}})

    def _note_standing(
        self, activity: str, heartbeat: Json, ended: int, at: float = 0, is_sending: bool = False
    ) -> None:
        call = self._given[activity][1]
        outcome = from_json(to_json(standing(call, heartbeat, ended, at)))
        self._timeline.note(call["path"], outcome | {"sending": is_sending}, activity)

    def _report(self, sender: str, news: Json, at: float = 0) -> None:
        timeline = self._timeline
        kind, given = self._given.get(sender, ("unknown", {}))
        if sender == "slot":
            timeline.slot.append((at, SlotAnswer(verdict="granted")))
        elif kind == "":
            timeline.note(given, news, sender)
        elif kind == _CHAIN:
            timeline.note_journal(given["prefix"], news, sender)
        elif kind in (_BATCH, PART):
            timeline.note_items(given["job"]["path"], news.get("items", {}), sender)

    async def _ended(self, scheduled: int, ending: ActivityEnding, at: float) -> None:
        timeline, activity = self._timeline, self._activities[scheduled]
        (kind, given), news = self._given[activity], ending.report and await self._first([ending.report])
        timeline.activities[activity] = at
        if is_call(given) and isinstance(news, dict):
            # After a failure Temporal has made its last attempt. A step that was handed back has `deferred`.
            timeline.note(given["path"], news if "deferred" in news else news | {"delay": None}, activity)
        elif is_call(given):
            self._note_standing(activity, news, self._attempts.get(scheduled, 1), at)
        elif kind == "read attempts" and news:
            self._note_standing(given, news["attempts"], news["ended"], at)
        elif kind == "ask keeper" and news and given["operation"] == "acquire":
            verdict = "granted" if news["granted"] else "queued" if news["queued"] else "refused"
            timeline.slot.append((at, typed({"verdict": verdict}, SlotAnswer)))
        elif news:
            self._report(activity, news)
        elif not (ending.is_lost or ending.is_unaccounted):
            self._never_began(activity)

    async def _pending(self, run: WorkflowExecutionDescription) -> None:
        for pending in run.raw_description.pending_activities:
            activity, heartbeat = pending.activity_id, await self._first(pending.heartbeat_details.payloads)
            if activity not in self._given:
                continue
            is_waiting = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            # Today's workers make no attempt for an old run.
            has_begun = not is_waiting and not is_current(pending.last_worker_identity)
            if is_call(self._given[activity][1]):
                at = pending.last_attempt_complete_time.ToNanoseconds() / 1e9 or time.time()
                self._note_standing(activity, heartbeat, pending.attempt - 1, at, has_begun)
            elif heartbeat:
                self._report(activity, heartbeat)
            elif not has_begun:
                self._never_began(activity)

    async def _child(self, event: HistoryEvent) -> None:
        timeline, child = self._timeline, event.start_child_workflow_execution_initiated_event_attributes
        child_id, kind, summary = child.workflow_id, child.workflow_type.name, await self._summary(event)
        if kind == PART:
            timeline.parts.append(child_id)
            self._given[child_id] = PART, {"job": (await self._first(child.input.payloads))["job"]}
        elif kind == protocol.DEAD_LETTERS:
            held = await self._first(child.input.payloads)
            for index in held["letters"] if held["job"] else ():
                timeline.letters[f"{held['job']['path']}[{index}]"] = f"{child_id}/{index}"
        elif summary.endswith(_APPROVERS):
            timeline.asked.add(summary.removesuffix(_APPROVERS))
        elif summary == "on-error flow":
            timeline.handlers.append(running(child_id, kind))
        elif (await self._first(child.input.payloads[2:]))["role"] == "detached":
            timeline.subflows[summary] = Subflow(child_id, answer=ChildAnswer(status="started"), ended=0)
        else:
            timeline.subflows[summary] = self._subflows[event.event_id] = Subflow(child_id)


def is_call(argument: Json) -> bool:
    """Whether an activity's argument is that of a step's own activity."""
    return isinstance(argument, dict) and "effect" in argument


def _first_step(chain: Object) -> str:
    return str(chain["plan"]["flows"][chain["plan"]["root"]]["steps"][0]["key"])


async def answer_in(temporal: Client, event: HistoryEvent) -> ChildAnswer:
    """How a subflow ended, from its last event or from its caller's."""
    name = str(event.WhichOneof("attributes"))
    end = getattr(event, name)
    if "completed" in name:
        (result,) = await decoded(temporal, end.result.payloads)
        if "status" in result:
            return typed(result, ChildAnswer)
        return ChildAnswer(
            status="completed", output=Parcel.of(result["output"]), tally=_tally(result["tally"])
        )
    if details := getattr(end, "failure", Failure()).application_failure_info.details.payloads:
        error, tally = await decoded(temporal, details)
        return ChildAnswer(status="failed", error=mend_errors({"error": error})["error"], tally=_tally(tally))
    return ChildAnswer(status="cancelled" if "canceled" in name else "terminated")


def _tally(tally: Object) -> Tally:
    """Read a subflow's tally. A subflow that no worker had begun before the upgrade leaves one of today's."""
    found = typed(tally, Tally)
    return Tally(
        troubled=found.troubled or tally.get("handled", False), notes=[*found.notes, *notes_in(tally)]
    )


async def follow_subflows(temporal: Client, timeline: Timeline) -> None:
    """Learn how the subflows stand whose end their caller has not recorded."""
    for subflow in timeline.subflows.values():
        if subflow.answer:
            continue
        if not (child := await find_anywhere(temporal, subflow.id, subflow.execution)):
            # If it began, Temporal no longer has it, and it must not run again.
            if subflow.execution:
                subflow.answer, subflow.ended = ChildAnswer(status="terminated"), 0
        elif is_open(child) or await was_reset(temporal, child):
            subflow.execution = child.run_id
        else:
            events = await events_of(temporal, child.id, child.run_id)
            subflow.answer = await answer_in(temporal, events[-1])
            subflow.ended = (child.close_time or child.start_time).timestamp()
