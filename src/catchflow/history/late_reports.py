"""What a worker says of a write after Temporal has given its activity up. That settles the doubt.

The run may have ended by then, so each report is the argument of a workflow of its own, which ends at once.
"""

from collections.abc import Iterable
from contextlib import suppress

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from catchflow.concurrency import in_lanes
from catchflow.engine.journal import Entry, Journal, Outcome, entries_of
from catchflow.history.arguments import of_execution
from catchflow.language import ids
from catchflow.language.values import from_json, to_json
from catchflow.temporal.histories import ignoring_not_found
from catchflow.temporal.protocol import LATE_REPORT, state_queue

_READ_AT_ONCE = 20


def _workflow_id(run_id: str, ticket: str) -> str:
    return f"{ids.family(run_id)}~late-{ticket}"


async def keep(temporal: Client, scope: str, run_id: str, ticket: str, outcome: Outcome) -> None:
    """Record the outcome of the write with this ticket."""
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            LATE_REPORT,
            outcome,
            id=_workflow_id(run_id, ticket),
            task_queue=state_queue(scope),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            static_summary="a write that was " + ("sent" if outcome.attempts else "never sent"),
        )


async def read(temporal: Client, run_id: str, ticket: str) -> Outcome | None:
    """The outcome that was reported late for a ticket, if any."""
    with ignoring_not_found():
        found = await of_execution(temporal, _workflow_id(run_id, ticket), None)
        return None if found.problem else from_json(to_json(found.input), type=Outcome)
    return None


async def settle_doubts(temporal: Client, run_id: str, journals: Iterable[Journal]) -> None:
    """Put into the journals what workers have since said of their writes in doubt."""

    async def settle(entry: Entry) -> None:
        if entry.sending and entry.ticket and (late := await read(temporal, run_id, entry.ticket)):
            entry.sending = False
            if late.attempts:
                entry.settle(late, 0)
        for made in entry.attempts:
            if "ticket" in made and (late := await read(temporal, run_id, made["ticket"])):
                _settle_attempt(entry, made["attempt"], late)

    found = (entry for journal in journals for _, entry in entries_of(journal, with_undo=True))
    # The run has gone on without one that a rule passed over, so its result is of no use now.
    await in_lanes(
        settle, [entry for entry in found if entry.is_in_doubt and not entry.handled], _READ_AT_ONCE
    )


def _settle_attempt(entry: Entry, number: int, late: Outcome) -> None:
    if late.attempts and not late.error:
        entry.settle(late, 0)
        entry.doubted = False
        return
    others = [made for made in entry.attempts if made["attempt"] != number]
    entry.attempts = tuple(sorted([*others, *late.attempts[-1:]], key=lambda made: made["attempt"]))
