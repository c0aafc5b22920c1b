"""Reads the shared state of a workflow that was terminated or cancelled, for the one that takes over."""

import logging
from collections.abc import Awaitable, Callable

from temporalio import activity
from temporalio.client import Client

from catchflow.history.instances import ForeignHistoryError, instance_after
from catchflow.language.values import Object
from catchflow.temporal.histories import decoded, find
from catchflow.temporal.protocol import RESTORE
from catchflow.temporal.shared_state import RESTORES

_log = logging.getLogger(__name__)


def restore_activity(temporal: Client, definition: type) -> Callable[[str], Awaitable[Object]]:
    """Make the activity that reads the state which an earlier execution had."""

    @activity.defn(name=RESTORE)
    async def restore(execution_id: str) -> Object:
        found = {RESTORES: execution_id}
        # A keeper may be cut off before it has restored the one before it.
        while RESTORES in found:
            found = await _handover(temporal, str(activity.info().workflow_id), found[RESTORES], definition)
        return found

    return restore


async def _handover(temporal: Client, keeper: str, execution_id: str, definition: type) -> Object:
    if not await find(temporal, keeper, execution_id):
        _log.warning("The history of %s is gone, so it starts empty.", keeper, extra={"event": "state_lost"})
        return {}
    history = await temporal.get_workflow_handle(keeper, run_id=execution_id).fetch_history()
    if any(event.HasField("workflow_task_completed_event_attributes") for event in history.events):
        try:
            return dict((await instance_after(temporal, history, definition)).handover())
        except ForeignHistoryError as error:
            # That may be why it was terminated, and no run that needs it could go on.
            _log.warning(
                "%s It goes on from the state that it began with.", error, extra={"event": "state_lost"}
            )
    started = history.events[0].workflow_execution_started_event_attributes
    return dict((await decoded(temporal, started.input.payloads))[0])
