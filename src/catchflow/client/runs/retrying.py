"""Ends the waits of steps that are waiting to retry."""

import re
import time
from contextlib import suppress
from typing import NamedTuple

from temporalio.client import Client

from catchflow.client.shapes import Retried
from catchflow.concurrency import in_lanes
from catchflow.engine.record.shapes import RunRecord
from catchflow.engine.reporting.needs import ChildNeed, Hurry
from catchflow.engine.reporting.summary import Repair
from catchflow.engine.start import Author
from catchflow.history import records
from catchflow.history.retry_waits import RetryWait, retry_waits
from catchflow.language.errors import CatchflowError
from catchflow.language.wording import listed
from catchflow.temporal.histories import ignoring_not_found
from catchflow.temporal.protocol import RETRY_NOW
from catchflow.temporal.statuses import is_open, is_paused

_READ_AT_ONCE = 10
_RECORDED_STEPS = 100
_SHOWN_SUBFLOWS = 3


class NotRetryingError(CatchflowError):
    """No such step is waiting to retry."""

    exit_code = 1


class _Member(NamedTuple):
    """A run or one of its subflows, whose paths in that run begin with `prefix`."""

    id: str
    prefix: str = ""


async def retry_now(temporal: Client, run_id: str, author: Author, step: str | None = None) -> Retried:
    """End the waits of a run's steps, in its subflows too.

    Temporal keeps the request if no worker is there. Raises NotRetryingError.
    """
    run = await records.describe(temporal, run_id)
    if is_paused(run):
        raise NotRetryingError(f"{run_id} is paused in Temporal. Unpause it first.")
    if not is_open(run):
        raise NotRetryingError(
            f"{run_id} has ended, so no step is waiting. See `catchflow show` for the way on."
        )
    waiting, retried = await _waiting(temporal, run.id), list[str]()
    for member, waits in waiting.items():
        waits = [wait for wait in waits if step is None or _is_named(member.prefix + wait.path, step)]
        if waits and await _hurry(temporal, member.id, waits, author):
            retried += (member.prefix + wait.path for wait in waits)
    if not retried:
        others = [member.prefix + wait.path for member, waits in waiting.items() for wait in waits]
        if step and others:
            raise NotRetryingError(f"{step} is not waiting to retry. These are: {listed(others)}")
        raise NotRetryingError(f"No step of {run_id} is waiting to retry.")
    return {"run": run_id, "steps": retried}


async def add_subflows_waits(temporal: Client, record: RunRecord) -> None:
    """Add to `retrying` the waits in the first few subflows outside loops. A run can have a thousand going."""
    for step in [s for s in record["steps"] if "child" in s and not s["ended_at"]][:_SHOWN_SUBFLOWS]:
        with suppress(records.NotFoundError):
            await add_subflows_waits(
                temporal, child := await records.record(temporal, step["child"], whole=False)
            )
            for wait in child.get("retrying", ()):
                record.setdefault("retrying", []).append({**wait, "step": f"{step['path']}/{wait['step']}"})


def _is_named(path: str, step: str) -> bool:
    """Whether `step` names this path: whole, by its id, or by a loop, an item or a subflow that it is in."""
    return path == step or path.startswith((f"{step}/", f"{step}[")) or step in re.split(r"/|\[\d+\]/", path)


async def _waiting(temporal: Client, run_id: str) -> dict[_Member, list[RetryWait]]:
    found: dict[_Member, list[RetryWait]] = {}

    async def subflows_of(member: _Member) -> list[_Member]:
        # A subflow that has been asked for may be yet to start.
        with suppress(records.NotFoundError):
            run = await records.describe(temporal, member.id)
            if is_open(run) and ":" not in run.workflow_type:
                history = await records.history_of(temporal, run)
                found[member] = retry_waits(run, history)
                children = (need for need in history.log.needs.values() if isinstance(need, ChildNeed))
                return [_Member(child.id, f"{member.prefix}{child.path}/") for child in children]
        return []

    members = [_Member(run_id)]
    while members:
        members = [child for below in await in_lanes(subflows_of, members, _READ_AT_ONCE) for child in below]
    return found


async def _hurry(temporal: Client, run_id: str, waits: list[RetryWait], author: Author) -> bool:
    """Signal a run to end these waits. False if the run has ended meanwhile."""
    repair = Repair.of("retry_now", author, time.time(), [wait.path for wait in waits[:_RECORDED_STEPS]])
    with ignoring_not_found():
        hurry = Hurry(repair=repair, due={wait.need_id: wait.due for wait in waits})
        await temporal.get_workflow_handle(run_id).signal(RETRY_NOW, hurry)
        return True
    return False
