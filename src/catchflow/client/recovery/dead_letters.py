"""Reads, keeps and discards dead letters."""

import asyncio
import time
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from catchflow.concurrency import in_lanes
from catchflow.engine.recovery.letters import Letter, Letters, Settlement
from catchflow.history import holders
from catchflow.history.holders import Held as Held
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import Cluster
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, trimmed
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Object, digest
from catchflow.language.wording import counted
from catchflow.temporal import visibility
from catchflow.temporal.histories import memo_of
from catchflow.temporal.protocol import DEAD_LETTERS, DISCARD, state_queue
from catchflow.temporal.statuses import OPEN

GONE = "No longer among the dead letters: replayed or discarded meanwhile."
_AT_ONCE = 20
_DISCARD_TIMEOUT = timedelta(minutes=1)
_COUNTED_HOLDERS = 1000


class BeingReplayedError(CatchflowError):
    """A replay is in the way. `run_id` names it."""

    def __init__(self, message: str, run_id: str) -> None:
        super().__init__(message)
        self.run_id = run_id


@dataclass
class Discarded:
    """How many dead letters a discard removed, and the replays that kept it from removing others."""

    count: int = 0
    # Why others stay.
    refusals: list[BeingReplayedError] = field(default_factory=list)


async def by_id(temporal: Client, letter_ids: Iterable[str]) -> list[Held]:
    """Read dead letters by their ids. Raises NotFoundError unless all of them are there."""
    found, gone = await still_there(temporal, letter_ids)
    if gone:
        raise _not_found(gone[0])
    return found


async def still_there(temporal: Client, letter_ids: Iterable[str]) -> tuple[list[Held], list[str]]:
    """Read dead letters by their ids, and also return the ids that name none.

    Raises NotFoundError if none is.
    """
    wanted: dict[str, list[str]] = {}
    for letter_id in (asked := list(dict.fromkeys(letter_ids))):
        holder, _, index = letter_id.rpartition("/")
        wanted.setdefault(holder, []).append(index)
    read = await in_lanes(partial(holders.read, temporal), filter(None, wanted), _AT_ONCE)
    found = [some for held in read if held and (some := held.only(wanted[held.id])).held.letters]
    if asked and not found:
        raise _not_found(asked[0])
    there = {letter_id for held in found for letter_id in held.letter_ids}
    return found, [letter_id for letter_id in asked if letter_id not in there]


def _not_found(letter_id: str) -> NotFoundError:
    return NotFoundError(f"There is no dead letter {letter_id!r}. It may have been replayed or discarded.")


async def listed_holders(
    temporal: Client, flow: str | None, run: str | None, scope: str | None, kind: str | None
) -> AsyncGenerator[str, None]:
    """The ids of the holders that may have such letters, newest first. None of them is read."""
    seen: set[str] = set()
    # The flow is always read: a holder whose memo this process can't decrypt is another project's.
    wanted = {"flow": flow} | {
        name: value for name, value in (("run", run), ("kind", kind)) if value is not None
    }

    async def matches(info: WorkflowExecutionInfo) -> bool:
        for name, value in wanted.items():
            own = await visibility.memo_entry(temporal, info, name, str)
            if own is None or value not in (None, own):
                return False
        return True

    async for page in visibility.pages(temporal, holders.unemptied(scope)):
        for info in page:
            if (holder := info.execution.workflow_id) not in seen and await matches(info):
                seen.add(holder)
                yield holder


async def matching(
    temporal: Client,
    flow: str | None = None,
    code: str | None = None,
    run: str | None = None,
    scope: str | None = None,
    kind: str | None = None,
) -> AsyncGenerator[Held, None]:
    """Yield the dead letters that match, by holder, newest first.

    Holders are read as they are needed, so a page costs the same however many there are.

    `scope` is a project's task queue. Without it, those of every project in the namespace match.
    """

    async def read(holder_ids: list[str]) -> list[Held]:
        found = [
            held.only(
                i
                for i, letter in held.held.letters.items()
                if code in (None, letter.error and letter.error["code"])
            )
            for held in await asyncio.gather(*(holders.read(temporal, id) for id in holder_ids))
            if held
        ]
        return [held for held in found if held.held.letters]

    page: list[str] = []
    async for holder in listed_holders(temporal, flow, run, scope, kind):
        page.append(holder)
        if len(page) == _AT_ONCE:
            for held in await read(page):
                yield held
            page = []
    for held in await read(page):
        yield held


async def choose(
    temporal: Client,
    scope: str,
    letter_ids: Collection[str] = (),
    *,
    every: bool = False,
    flow: str | None = None,
    code: str | None = None,
    run: str | None = None,
    kind: str | None = None,
) -> tuple[list[Held], list[str]]:
    """Select dead letters for a bulk action: those with these ids, or else all that match, oldest first.

    It also returns the ids that are gone.
    """
    if bool(letter_ids) == bool(every or flow or code or run or kind):
        raise CatchflowError("Choose dead letters either by their ids, or by a flow, a code, a run or all.")
    if letter_ids:
        return await still_there(temporal, letter_ids)
    found = matching(temporal, flow or None, code or None, run or None, scope, kind)
    return [held async for held in found][::-1], []


def count(chosen: Iterable[Held]) -> int:
    return sum(len(held.held.letters) for held in chosen)


async def first(found: AsyncGenerator[Held, None], limit: int | None) -> list[Object]:
    """The entries of what is `matching`, up to a limit."""
    entries: list[Object] = []
    async with aclosing(found):
        while (limit is None or len(entries) < limit) and (held := await anext(found, None)):
            entries += held.entries()
    return entries[:limit]


async def undelivered_alerts(temporal: Client, scope: str) -> Object:
    """Count the alerts that became dead letters, among the newest holders and without reading them.

    `is_cut` if there may be more.
    """
    listed = temporal.list_workflows(f"{holders.unemptied(scope)} AND {OPEN}", page_size=_COUNTED_HOLDERS)
    await listed.fetch_next_page()
    kinds = [(await memo_of(holder)).get("kind") for holder in listed.current_page or ()]
    return {"count": kinds.count("notification"), "is_cut": bool(listed.next_page_token)}


async def keep_message(
    cluster: Cluster,
    *,
    flow: str,
    task_queue: str,
    source: str | None,
    message_id: str,
    body: str,
    error: Error,
) -> None:
    """Keep a queue message that can't start its flow. The same message id is kept once."""
    run_id, now = f"{flow}-{digest(task_queue, message_id)[:16]}", timestamp(time.time())
    held = Letters(
        kind="message",
        flow=flow,
        run_id=run_id,
        task_queue=task_queue,
        source=source,
        created_at=now,
        plan=FlowPlan(name=flow).alone(),
        submission=None,
        job=None,
        letters={"0": Letter(value=body, error=trimmed(error) | {"flow": flow, "timestamp": now})},
    )
    with suppress(WorkflowAlreadyStartedError):
        await cluster.temporal.start_workflow(
            DEAD_LETTERS,
            held,
            id=f"{run_id}~dlq",
            task_queue=state_queue(task_queue),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={"flow": flow, "run": run_id, "kind": held.kind, "scope": task_queue},
        )


async def remaining(temporal: Client, chosen: Held) -> Held | None:
    """Those of the chosen letters that are still there, as they are now."""
    now = await holders.settled(temporal, chosen.id)
    left = now and now.only(chosen.held.letters)
    return left if left and left.held.letters else None


async def discard(temporal: Client, chosen: Held) -> Discarded:
    """Discard the chosen letters, except those that are being replayed."""
    # Each change to a letter takes a turn, so to get the next one proves that what was read still holds.
    if chosen.is_at_rest and await _discard_in_turn(temporal, chosen, chosen.held.letters):
        return Discarded(len(chosen.held.letters))
    while left := await remaining(temporal, chosen):
        idle = left.idle().held.letters
        if not idle or await _discard_in_turn(temporal, left, idle):
            refusals = [
                BeingReplayedError(
                    f"{turn.id} is replaying {counted(kept, 'dead letter')}, which can't be discarded "
                    "meanwhile. Cancel that run or let it end, then discard what is left.",
                    turn.id,
                )
                for turn in left.open_turns.values()
                if (kept := len(turn.indexes & left.held.letters.keys()))
            ]
            return Discarded(len(idle), refusals)
    return Discarded()


async def discard_all(temporal: Client, chosen: Iterable[Held]) -> tuple[int, list[str]]:
    """Discard the letters of many holders. Return how many were removed, and why others were not."""
    each = await in_lanes(partial(discard, temporal), chosen, _AT_ONCE)
    return sum(done.count for done in each), [str(why) for done in each for why in done.refusals]


async def _discard_in_turn(temporal: Client, held: Held, indexes: Iterable[str]) -> bool:
    """Take the id of the next replay, so that one that has read these letters already can't start any more."""
    changes = Settlement(replay=held.next_turn, letters=dict.fromkeys(indexes))
    try:
        turn = await temporal.start_workflow(
            DISCARD,
            changes,
            id=held.turn_id(held.next_turn),
            task_queue=DISCARD,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            execution_timeout=_DISCARD_TIMEOUT,
            # So Temporal queues no task for it.
            start_delay=_DISCARD_TIMEOUT,
        )
    except WorkflowAlreadyStartedError:
        return False
    await holders.tell(temporal, held.id, changes)
    # Its timeout ends it otherwise.
    with suppress(RPCError):
        await turn.terminate(reason="The dead letters have been discarded.")
    return True
