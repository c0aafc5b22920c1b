"""Reads, keeps and discards dead letters."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from catchflow.engine.recovery.letters import Letter, Letters, Settlement
from catchflow.history import holders
from catchflow.history.arguments import arguments
from catchflow.history.holders import DISCARD
from catchflow.history.holders import Held as Held
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import Cluster
from catchflow.language.durations import timestamp
from catchflow.language.errors import CatchflowError, Error, trimmed
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Object, digest
from catchflow.temporal.histories import find, memo_of
from catchflow.temporal.protocol import DEAD_LETTERS, state_queue
from catchflow.temporal.statuses import OPEN

_READ_AT_ONCE = 20
_COUNTED_HOLDERS = 1000


class BeingReplayedError(CatchflowError):
    """A replay is in the way. `run_id` names it."""

    def __init__(self, message: str, run_id: str) -> None:
        super().__init__(message)
        self.run_id = run_id


async def by_id(temporal: Client, letter_ids: Iterable[str]) -> list[Held]:
    wanted: dict[str, list[str]] = {}
    for letter_id in letter_ids:
        holder, _, index = letter_id.rpartition("/")
        wanted.setdefault(holder, []).append(index)
    found = []
    for holder, indexes in wanted.items():
        held = await holders.read(temporal, holder) if holder else None
        for index in indexes:
            if not held or index not in held.held.letters:
                raise NotFoundError(f"There is no dead letter {f'{holder}/{index}'.lstrip('/')!r}.")
        assert held
        found.append(held.only(indexes))
    return found


async def matching(
    temporal: Client,
    flow: str | None = None,
    code: str | None = None,
    run: str | None = None,
    scope: str | None = None,
    kind: str | None = None,
) -> AsyncGenerator[Held, None]:
    """Newest first. Holders are read as they are needed, so a page costs the same however many there are.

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
    seen: set[str] = set()
    async for holder in temporal.list_workflows(holders.unemptied(scope)):
        memo = await memo_of(holder)
        if (
            memo
            and holder.id not in seen
            and flow in (None, memo["flow"])
            and run in (None, memo["run"])
            and kind in (None, memo["kind"])
        ):
            page.append(holder.id)
            seen.add(holder.id)
        if len(page) == _READ_AT_ONCE:
            for held in await read(page):
                yield held
            page = []
    for held in await read(page):
        yield held


async def first(found: AsyncGenerator[Held, None], limit: int | None) -> list[Object]:
    """The entries of what is `matching`, up to a limit."""
    entries: list[Object] = []
    async with aclosing(found):
        while (limit is None or len(entries) < limit) and (held := await anext(found, None)):
            entries += held.entries()
    return entries[:limit]


async def undelivered_alerts(temporal: Client, scope: str) -> Object:
    """Their `count` among the newest holders, of which none is read. `is_cut` if there may be more."""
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


async def discard(temporal: Client, chosen: Held) -> int:
    """Remove those that are still there, and count them. Raises BeingReplayedError, and then removes none."""
    while left := await remaining(temporal, chosen):
        gone: dict[str, Letter | None] = dict.fromkeys(left.held.letters)
        if turn := await find(temporal, left.turn_id):
            if turn.workflow_type == DISCARD:
                continue
            replay = (await arguments(temporal, turn)).start_or_default.replay
            if not replay or not left.held.job or replay.values.keys() & left.held.letters.keys():
                advice = "Cancel that run or let it end, then discard what is left."
                raise BeingReplayedError(
                    f"The letters of {left.id} stay, since {turn.id} is replaying them. {advice}", turn.id
                )
            await holders.tell(temporal, left.id, Settlement(letters=gone))
        elif not await _discard_in_turn(temporal, left, Settlement(replay=left.replays + 1, letters=gone)):
            continue
        return len(left.held.letters)
    return 0


async def discard_all(temporal: Client, chosen: Iterable[Held]) -> tuple[int, list[str]]:
    """How many were removed, and why others were not."""
    count, refusals = 0, []
    for held in chosen:
        try:
            count += await discard(temporal, held)
        except BeingReplayedError as error:
            refusals.append(str(error))
    return count, refusals


async def _discard_in_turn(temporal: Client, held: Held, changes: Settlement) -> bool:
    """Take the id of the next replay, so that one that has read these letters already can't start any more."""
    try:
        turn = await temporal.start_workflow(
            DISCARD,
            changes,
            id=held.turn_id,
            task_queue=DISCARD,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            execution_timeout=timedelta(minutes=1),
        )
    except WorkflowAlreadyStartedError:
        return False
    await holders.tell(temporal, held.id, changes)
    # Its timeout ends it otherwise.
    with suppress(RPCError):
        await turn.terminate(reason="The dead letters have been discarded.")
    return True
