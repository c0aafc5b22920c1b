"""The activities of segments, as the worker registers them."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from catchflow.activities.dispatch.channels import ActivityChannel, LocalChannel
from catchflow.activities.dispatch.lifetime import carry
from catchflow.activities.dispatch.segment import Segment
from catchflow.activities.resources import Resources
from catchflow.engine.journal import Entry
from catchflow.engine.reporting.reports import Detached, FailedStep, Order, Position, Report
from catchflow.history.events import heartbeats
from catchflow.language.values import from_json
from catchflow.storage.payloads import raw
from catchflow.temporal.protocol import LOCAL_SEGMENTS, PENDING, SEGMENT

# By then a local segment that has not ended is waiting for a slow read.
_DETACH_SECONDS = 1.5


def dispatch_activities(resources: Resources) -> list[Callable[..., Any]]:
    """Make the dispatcher's activities for one worker."""

    @activity.defn(name=SEGMENT)
    async def segment(order: Order) -> None:
        channel = ActivityChannel(resources)
        await channel.open()
        try:
            await carry(Segment(resources, channel, order, activity.info().activity_id).carry(), resources)
        finally:
            channel.close()

    async def local_segment(order: Order) -> RawValue:
        # If its workflow task is lost it runs again, and the two must not be taken for one.
        channel, name = LocalChannel(resources), secrets.token_hex(6)
        work = resources.spawn(Segment(resources, channel, order, name).carry())
        either: list[asyncio.Future[Any]] = [channel.result, work]
        await asyncio.wait(either, timeout=_DETACH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            work.result()
        channel.detach()
        position = Position(segment=name, number=order.after.number)
        return channel.result.result() or raw(Report(position=position, next=Detached()))

    @activity.defn(dynamic=True)
    async def failed_step(args: Sequence[RawValue]) -> None:
        """Gives a step that failed inside a segment a row in Temporal's UI, which is named by the activity's type."""
        step = from_json(args[0].payload.data, type=FailedStep)
        # Or the SDK would log a traceback for it.
        category = ApplicationErrorCategory.BENIGN
        raise ApplicationError(step.message, step.path, type=step.code, non_retryable=True, category=category)

    @activity.defn(name=PENDING)
    async def pending(activity_id: str) -> Entry | None:
        """How a step stands whose activity is about to be cancelled, since Temporal then forgets its heartbeat."""
        info, temporal = activity.info(), resources.cluster.temporal
        run = await temporal.get_workflow_handle(
            str(info.workflow_id), run_id=info.workflow_run_id
        ).describe()
        found = (await heartbeats(temporal, run)).get(activity_id)
        return from_json(found, type=Entry) if found else None

    def named(name: str) -> Callable[..., Any]:
        async def local(order: Order) -> RawValue:
            return await local_segment(order)

        return activity.defn(name=name)(local)

    return [segment, *map(named, LOCAL_SEGMENTS), failed_step, pending]
