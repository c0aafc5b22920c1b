"""Takes one of the slots of a flow's `concurrency` for a run, and keeps a replay behind earlier ones."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from catchflow.engine.reporting.needs import Done, QueueNeed, SlotAnswer, SlotNeed
from catchflow.temporal.protocol import AWAIT_REPLAYS
from catchflow.temporal.state_shapes import SlotClaim
from catchflow.workflows.dispatch.context import RunContext

# A queued run is signalled when its turn comes. It also asks again, ever less often, in case a holder has died.
_FIRST_CHECK_SECONDS = 60
_LONGEST_CHECK_SECONDS = 6 * 3600
# A queued replay looks again as an activity's retry, which adds nothing to its history.
_LOOK_AGAIN = RetryPolicy(timedelta(seconds=0.2), 1.1, timedelta(minutes=1))


async def await_replays(need: QueueNeed, is_withdrawn: Callable[[], bool]) -> Done:
    """Wait until the replays that this one is queued behind have ended."""
    looking = workflow.start_activity(
        AWAIT_REPLAYS, need.after, start_to_close_timeout=timedelta(seconds=30), retry_policy=_LOOK_AGAIN
    )
    await workflow.wait_condition(lambda: looking.done() or is_withdrawn())
    looking.cancel()
    return Done()


class Slot:
    """A run's claim to a slot."""

    def __init__(self) -> None:
        self.is_granted = False

    async def acquire(
        self, context: RunContext, need: SlotNeed, is_withdrawn: Callable[[], bool]
    ) -> SlotAnswer | Done:
        info, patience = workflow.info(), _FIRST_CHECK_SECONDS
        while True:
            if need.is_queued:
                with suppress(TimeoutError):
                    await workflow.wait_condition(
                        lambda: self.is_granted or is_withdrawn(),
                        timeout=patience,
                        timeout_summary="wait for a slot",
                    )
                patience = min(2 * patience, _LONGEST_CHECK_SECONDS)
            if self.is_granted:
                return SlotAnswer(verdict="granted")
            if is_withdrawn():
                return Done()
            run = [info.workflow_id, info.first_execution_run_id]
            answer: SlotClaim = await context.ask(
                "slots", need.name, "acquire", run=run, limit=need.limit, queue=need.may_queue
            )
            self.is_granted |= answer["granted"]
            if not (self.is_granted or (need.is_queued and answer["queued"])):
                return SlotAnswer(verdict="queued" if answer["queued"] else "refused")
