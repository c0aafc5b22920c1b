"""Takes one of the slots of a flow's `concurrency` for a run."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow

from catchflow.engine.reporting.needs import Done, SlotAnswer, SlotNeed
from catchflow.workflows.dispatch.context import RunContext

# A queued run is signalled when its turn comes. It also asks again, ever less often, in case a holder has died.
_FIRST_CHECK_SECONDS = 60
_LONGEST_CHECK_SECONDS = 6 * 3600


class Slot:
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
            answer = await context.ask(
                "slots", need.name, "acquire", run=run, limit=need.limit, queue=need.may_queue
            )
            self.is_granted |= answer["granted"]
            if not (self.is_granted or (need.is_queued and answer["queued"])):
                return SlotAnswer(verdict="queued" if answer["queued"] else "refused")
