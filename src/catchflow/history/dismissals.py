"""Records that somebody has given failed runs up, and finds those records.

A dismissal is the memo of a workflow that runs nothing. It ends after the runs did, so Temporal retains it longer.
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from msgspec import Struct
from temporalio.client import Client
from temporalio.service import RPCError

from catchflow.language.durations import timestamp
from catchflow.temporal import visibility
from catchflow.temporal.histories import quoted
from catchflow.temporal.protocol import DISMISSAL

_MEMO = "dismissal"
# Their ids then take 20 KB, and Temporal Cloud allows a memo 40.
_RUNS_PER_WORKFLOW = 500
# A dismissal may seem to start before its run has ended, by the clocks of two of Temporal's hosts.
_SKEW_SECONDS = 60
_LOOK_SECONDS = 3.0


class Dismissal(Struct, frozen=True):
    """Who gave failed runs up, when and why."""

    by: str
    at: str
    comment: str


class _Dismissed(Struct):
    dismissal: Dismissal
    # Temporal's run ids.
    executions: list[str]
    format: int = 1


async def record(temporal: Client, dismissal: Dismissal, what: str, executions: Sequence[str]) -> list[str]:
    """Record a dismissal of these executions, and return the ids of the workflows that hold it.

    `what` names the incident or the run, for Temporal's UI.
    """
    holders = []
    for at in range(0, len(executions) or 1, _RUNS_PER_WORKFLOW):
        holder = await temporal.start_workflow(
            DISMISSAL,
            id=f"{DISMISSAL}-{secrets.token_hex(8)}",
            task_queue=DISMISSAL,
            memo={_MEMO: _Dismissed(dismissal, list(executions[at : at + _RUNS_PER_WORKFLOW]))},
            execution_timeout=timedelta(minutes=1),
            static_summary=what[:200],
        )
        # Its timeout ends it otherwise.
        with suppress(RPCError):
            await holder.terminate(reason="The dismissal is recorded in the memo.")
        holders.append(holder.id)
    return holders


async def since(temporal: Client, ended: float) -> dict[str, Dismissal]:
    """The dismissals of the runs that ended then or later, by Temporal's run id. Of two, the first counts."""
    query = f"WorkflowType = '{DISMISSAL}' AND StartTime >= {quoted(timestamp(ended - _SKEW_SECONDS))}"
    holders = await visibility.listed(temporal, query)
    found: dict[str, Dismissal] = {}
    for info in sorted(holders, key=lambda info: info.start_time.ToNanoseconds(), reverse=True):
        if dismissed := await visibility.memo_entry(temporal, info, _MEMO, _Dismissed):
            found.update(dict.fromkeys(dismissed.executions, dismissed.dismissal))
    return found


class DismissalWatch:
    """Tells a bulk resume which of its runs somebody has dismissed since it listed them.

    It asks Temporal every 3 s at most, however many runs there are. `ended` is when the oldest of them failed.
    """

    def __init__(self, temporal: Client, ended: float) -> None:
        self._temporal, self._ended = temporal, ended
        self._found: dict[str, Dismissal] = {}
        self._looked_at = time.monotonic()

    async def of(self, execution: str) -> Dismissal | None:
        if time.monotonic() > self._looked_at + _LOOK_SECONDS:
            self._looked_at = time.monotonic()
            self._found = await since(self._temporal, self._ended)
        return self._found.get(execution)
