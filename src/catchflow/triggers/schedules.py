"""Keeps a task queue's Temporal Schedules in step with its project's files."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleDescription,
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleState,
    ScheduleUpdate,
)

from catchflow.client.deployment import Deployment
from catchflow.client.operations import schedules
from catchflow.language.durations import spoken
from catchflow.language.models.flows import Flow
from catchflow.language.models.triggers import Trigger
from catchflow.language.values import Object, digest
from catchflow.storage.encryption import Keyring
from catchflow.temporal.pausing import PAUSE_NOTE
from catchflow.triggers.calendars import cron_spec

log = logging.getLogger(__name__)
_FORMAT = 1
_FINGERPRINT_KEYS = (
    *("every", "cron", "webhook", "amqp"),
    *("timezone", "overlap", "catch_up", "input", "submission"),
)
_OVERLAP = {
    "skip": ScheduleOverlapPolicy.SKIP,
    "queue": ScheduleOverlapPolicy.BUFFER_ONE,
    "allow": ScheduleOverlapPolicy.ALLOW_ALL,
}


class Schedules:
    """Creates, updates and deletes the Temporal Schedules of a deployment's flows."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._temporal = deployment, deployment.client.cluster.temporal
        # Temporal's list may not have these yet.
        self._made: set[str] = set()

    async def sync(self, prune: bool = False) -> None:
        """Bring Temporal's schedules in step with the flows.

        With `prune`, also delete the schedules of absent flows that were made from another folder.
        """
        queue, wanted = self._deployment.task_queue, self._deployment.schedules()
        known = await schedules.listed_ids(self._temporal, queue) | self._made | wanted.keys()
        existing = await schedules.described(self._temporal, known)
        self._made |= wanted.keys()
        year = datetime.now(UTC).year
        origins = {id: await schedules.origin(self._temporal, found) for id, found in existing.items()}
        # A schedule's id is its trigger's position, so a pause has to follow a trigger that moves in its list.
        was = {id: (schedules.flow_of(existing[id]), origins[id].get("fingerprint")) for id in existing}
        now = {id: (flow.name, _fingerprint(trigger, year)) for id, (flow, trigger) in wanted.items()}
        moved = {was[id]: existing[id].schedule.state for id in existing if was[id] != now.get(id)}
        arriving = {now[id] for id in wanted if now[id] != was.get(id)}
        for id, (flow, trigger) in reversed(wanted.items()):
            # An update makes Temporal forget the firings that it has yet to catch up on.
            if origins.get(id) == (origin := self._origin(trigger, year)):
                continue
            state = moved.get(now[id]) if now[id] != was.get(id) else None
            if not state and (id not in existing or (was[id] != now[id] and was[id] in arriving)):
                is_paused = await self._deployment.is_paused(flow)
                state = ScheduleState(PAUSE_NOTE, paused=True) if is_paused else ScheduleState()
            await self._put(id, self._schedule(id, flow, trigger, origin, year), state, id in existing)
            log.info("Scheduled %s: %s.", flow.name, origin["when"], extra={"event": "schedule_set"})
        for id in sorted(existing.keys() - wanted.keys()):
            await self._retire(existing[id], prune)

    def _origin(self, trigger: Trigger, year: int) -> Object:
        when = f"cron {trigger.cron} ({trigger.timezone})" if trigger.cron else _every(trigger.every or 0)
        origin = {
            "format": _FORMAT,
            "when": when,
            "timezone": trigger.timezone,
            "folder": self._folder,
            "fingerprint": _fingerprint(trigger, year),
        }
        # A new key rewrites the schedule, so that the old key can be retired.
        if key := Keyring.configured().current:
            origin["key"] = key
        return origin

    def _schedule(self, id: str, flow: Flow, trigger: Trigger, origin: Object, year: int) -> Schedule:
        return Schedule(
            action=ScheduleActionStartWorkflow(
                flow.name,
                {} if trigger.input is None else trigger.input,
                # Temporal adds the time of the firing.
                id=f"{flow.name}-{digest(id)[:6]}",
                task_queue=self._deployment.task_queue,
                memo={schedules.ORIGIN: origin},
            ),
            spec=cron_spec(trigger.cron, trigger.timezone, year)
            if trigger.cron
            else ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=trigger.every or 0))]),
            policy=SchedulePolicy(_OVERLAP[trigger.overlap], timedelta(seconds=trigger.catch_up)),
        )

    async def _put(self, id: str, schedule: Schedule, state: ScheduleState | None, exists: bool) -> None:
        """Create or update a schedule. Without a `state`, a schedule that is paused stays so."""
        if exists:
            await self._temporal.get_schedule_handle(id).update(
                lambda now: ScheduleUpdate(replace(schedule, state=state or now.description.schedule.state))
            )
        else:
            # Another worker may be starting at the same moment.
            with suppress(ScheduleAlreadyRunningError):
                await self._temporal.create_schedule(id, replace(schedule, state=state or ScheduleState()))

    async def _retire(self, found: ScheduleDescription, prune: bool) -> None:
        """Delete a schedule that no trigger asks for any more.

        A flow with mistakes keeps its schedules: its runs then fail and alert, and don't silently stop.
        """
        project, flow = self._deployment.project, schedules.flow_of(found)
        origin = await schedules.origin(self._temporal, found)
        if flow in project.names:
            if all(sound.name != flow for sound in self._deployment.flows()):
                return
        elif project.problems():
            # It may be in a file that can't be read.
            return
        elif origin.get("folder") != self._folder and not prune:
            log.warning(
                "This task queue has a schedule for %s, which is not in this project, and was made from another "
                "folder. It is left alone. If the flow is gone for good: catchflow schedules --prune DIR",
                flow,
                extra={"event": "schedule_foreign"},
            )
            return
        await self._temporal.get_schedule_handle(found.id).delete()
        log.info("Unscheduled %s: %s.", flow, origin.get("when"), extra={"event": "schedule_deleted"})

    @property
    def _folder(self) -> str:
        return digest(str(self._deployment.project.root))


def _fingerprint(trigger: Trigger, year: int) -> str:
    """Identify a trigger in its schedule's memo. It is a stored format, which installed kinds must not change."""
    return digest({key: getattr(trigger, key, None) for key in _FINGERPRINT_KEYS}, trigger.cron and year)


def _every(seconds: float) -> str:
    # `spoken` keeps only the two largest units.
    return f"every {spoken(seconds)}" if seconds < 3600 or not seconds % 60 else f"every {seconds:.0f}s"
