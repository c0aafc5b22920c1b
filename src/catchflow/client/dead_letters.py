"""Reads, keeps and discards dead letters."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.language.durations import timestamp
from catchflow.language.errors import Error, trimmed
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Object, digest
from catchflow.reading.records import NotFoundError
from catchflow.temporal.cluster import Cluster
from catchflow.temporal.histories import decoded, memo_of, quoted
from catchflow.temporal.protocol import DEAD_LETTERS, state_queue
from catchflow.workflows.dead_letters import SETTLE, Letters

_READ_AT_ONCE = 20
_COUNTED_HOLDERS = 1000


@dataclass
class Held:
    """Some or all of the letters that are left in one holder."""

    id: str
    held: Letters
    # How many replays have been settled.
    replays: int

    def entries(self) -> list[Object]:
        held = self.held
        return [
            {
                "id": f"{self.id}/{index}",
                "kind": held.kind,
                "flow": held.flow,
                "run": held.run_id,
                "step": held.job.path if held.job else letter["error"]["step"],
                "index": int(index) if held.job else None,
                "item": letter["value"],
                "error": letter["error"],
                "created_at": held.created_at,
            }
            for index, letter in held.letters.items()
        ]

    def only(self, indexes: Iterable[str]) -> "Held":
        letters = {index: self.held.letters[index] for index in indexes if index in self.held.letters}
        return Held(self.id, self.held.model_copy(update={"letters": letters}), self.replays)


async def _read(temporal: Client, holder: str) -> Held | None:
    try:
        start, *events = (await temporal.get_workflow_handle(holder).fetch_history()).events
    except RPCError as error:
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
            return None
        raise
    started = start.workflow_execution_started_event_attributes
    if started.workflow_type.name != DEAD_LETTERS:
        return None
    found = Held(holder, Letters.model_validate(*await decoded(temporal, started.input.payloads)), 0)
    letters = found.held.letters
    for event in events:
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == SETTLE:
            (changes,) = await decoded(temporal, signal.input.payloads)
            found.replays = max(found.replays, changes.get("replay", 0))
            for index, letter in changes["letters"].items():
                if letter is None:
                    letters.pop(index, None)
                elif index in letters:
                    letters[index] = {"error": letters[index]["error"]} | letter
    return found


async def by_id(temporal: Client, letter_ids: Iterable[str]) -> list[Held]:
    wanted: dict[str, list[str]] = {}
    for letter_id in letter_ids:
        holder, _, index = letter_id.rpartition("/")
        wanted.setdefault(holder, []).append(index)
    found = []
    for holder, indexes in wanted.items():
        held = await _read(temporal, holder) if holder else None
        for index in indexes:
            if not held or index not in held.held.letters:
                raise NotFoundError(f"There is no dead letter {f'{holder}/{index}'.lstrip('/')!r}.")
        assert held
        found.append(held.only(indexes))
    return found


def _open_holders(scope: str | None) -> str:
    query = f"WorkflowType = '{DEAD_LETTERS}' AND ExecutionStatus = 'Running'"
    return f"{query} AND TaskQueue = {quoted(state_queue(scope))}" if scope else query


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

    async def read(holders: list[str]) -> list[Held]:
        found = [
            held.only(i for i, letter in held.held.letters.items() if code in (None, letter["error"]["code"]))
            for held in await asyncio.gather(*(_read(temporal, id) for id in holders))
            if held
        ]
        return [held for held in found if held.held.letters]

    page: list[str] = []
    async for holder in temporal.list_workflows(_open_holders(scope)):
        memo = await memo_of(holder)
        if (
            memo
            and flow in (None, memo["flow"])
            and run in (None, memo["run"])
            and kind in (None, memo["kind"])
        ):
            page.append(holder.id)
        if len(page) == _READ_AT_ONCE:
            for held in await read(page):
                yield held
            page = []
    for held in await read(page):
        yield held


async def first(holders: AsyncGenerator[Held, None], limit: int | None) -> list[Object]:
    """The entries of what is `matching`, up to a limit."""
    entries: list[Object] = []
    async with aclosing(holders):
        while (limit is None or len(entries) < limit) and (held := await anext(holders, None)):
            entries += held.entries()
    return entries[:limit]


async def undelivered_alerts(temporal: Client, scope: str) -> Object:
    """Their `count` among the newest holders, of which none is read. `is_cut` if there may be more."""
    listed = temporal.list_workflows(_open_holders(scope), page_size=_COUNTED_HOLDERS)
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
        letters={"0": {"value": body, "error": trimmed(error) | {"flow": flow, "timestamp": now}}},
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
    now = await _read(temporal, chosen.id)
    left = now and now.only(chosen.held.letters)
    return left if left and left.held.letters else None


async def discard(temporal: Client, chosen: Held) -> None:
    await temporal.get_workflow_handle(chosen.id).signal(
        SETTLE, {"letters": dict.fromkeys(chosen.held.letters)}
    )
