"""What a run begins with: its arguments, and the plan that it may run.

A child has its plan from its parent. Any other run asks the worker, which checks what the run claims.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from catchflow.language.errors import StepError, invalid_input
from catchflow.language.values import Json, Object
from catchflow.temporal.payloads import UnreadableError
from catchflow.temporal.protocol import LOAD, Claim, Facts, Start

# Checking a resume may take a replay of the run before it.
_TIMEOUT = timedelta(minutes=10)
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=10))


@dataclass(frozen=True)
class Opened:
    input: Json
    options: Json
    start: Start
    plan: Object
    facts: Facts
    # Why the run must fail before its first step.
    failure: StepError | None
    # The worker lacked the store or the key of an argument.
    is_unread: bool = False


async def opening(args: Sequence[RawValue]) -> Opened:
    info, given = workflow.info(), list[Json]([None, None, None])
    start, unreadable, failure = Start(), None, None
    try:
        for position, arg in enumerate(args[:3]):
            try:
                given[position] = workflow.payload_converter().from_payload(arg.payload)
            except UnreadableError as error:
                unreadable = str(error)
        start = start if given[2] is None else Start.model_validate(given[2])
    except ValueError as error:
        failure = invalid_input(f"The run's arguments can't be read: {str(error).splitlines()[0]}.")
    input, options = {} if given[0] is None else given[0], given[1]
    if start.facts and start.plan and start.is_parents(info.parent is not None):
        return Opened(input, options, start, start.plan, start.facts, failure)
    claim = Claim.model_construct(
        start=start, input=given[0] if start.progress or start.role != "run" else None, unreadable=unreadable
    )
    asked = [info.workflow_type, claim] if len(args) > 2 or unreadable else [info.workflow_type]
    loaded = await workflow.execute_local_activity(
        LOAD, args=asked, start_to_close_timeout=_TIMEOUT, retry_policy=_RETRY
    )
    # The history decides, since whoever replays it may have the store that this worker lacked.
    is_unread = loaded.get("is_unread", False)
    return Opened(
        None if is_unread else input,
        options,
        start.model_copy(update=loaded.get("start", {})),
        loaded.get("plan") or start.plan or {},
        Facts.model_validate(loaded["facts"]),
        failure or (StepError.of(loaded["error"]) if "error" in loaded else None),
        is_unread,
    )
