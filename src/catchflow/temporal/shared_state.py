"""Reads and changes the state that runs and workers share. Each piece of it is held by a workflow."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

from temporalio.client import (
    Client,
    WithStartWorkflowOperation,
    WorkflowExecutionStatus,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from catchflow.language.durations import timestamp
from catchflow.language.values import Json, Object, digest
from catchflow.temporal.histories import find, memo_of, quoted
from catchflow.temporal.protocol import KEEPER, state_queue
from catchflow.temporal.state_shapes import CircuitSummary, CreditsSummary, PenaltiesSummary
from catchflow.temporal.statuses import is_open

APPLY = "apply"
SUMMARY = "summary"
IDENTITY = ("scope", "kind", "name")
# In its workflow's argument: Temporal's run id of the one that was cut off, whose state it takes over.
RESTORES = "restores"
# A rate limit's spare turns may be used for this long. A limit of fewer calls a second than this has none.
SPARE_SECONDS = 0.5
MIN_RATE_FOR_SPARES = 20
_OPERATIONS_PER_UPDATE = 100
# A variable's value may have 64 KiB, and an update or its answer 2 MiB.
_FEWER_PER_UPDATE = {"variables": 10}
_UPDATE_SECONDS = 60
_RETRY_SECONDS = 0.5
# Asking again would not help: the server is too old, or doesn't allow it.
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)


def is_refusal(error: BaseException) -> bool:
    """Whether Temporal has refused a request, and is not just slow, throttling or away."""
    cause = error.__cause__ if isinstance(error, ConnectionError) else error
    return isinstance(cause, RPCError) and cause.status in _REFUSALS


def shared_state_id(scope: str, kind: str, name: str) -> str:
    """The id of the workflow that holds a piece of shared state."""
    readable = f"catchflow:{kind}:{scope}:{name}"
    is_usable = len(readable) < 180 and "~" not in readable and "\0" not in readable
    return readable if is_usable else f"catchflow:{kind}:{digest(readable)}"


@dataclass
class SharedState:
    """The client of the workflows that hold shared state.

    A piece of state is named by project, kind and name.
    """

    temporal: Client
    _waiting: dict[str, list[tuple[Object, "asyncio.Future[Json]"]]] = field(default_factory=dict)
    _senders: set["asyncio.Task[None]"] = field(default_factory=set)

    async def ask(
        self, scope: str, kind: str, name: str, operation: str, id: str = "", **arguments: Json
    ) -> Json:
        """Apply an operation, once per `id`. Those that come while one is under way travel together.

        Raises ConnectionError if Temporal refuses it, or has not answered in a minute.
        """
        workflow_id, answer = shared_state_id(scope, kind, name), asyncio.get_running_loop().create_future()
        if workflow_id not in self._waiting:
            self._waiting[workflow_id] = []
            sender = asyncio.create_task(
                self._send(workflow_id, {"scope": scope, "kind": kind, "name": name})
            )
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)
        self._waiting[workflow_id].append(
            ({"id": id, "operation": operation, "arguments": arguments}, answer)
        )
        return await answer

    async def _send(self, workflow_id: str, identity: Object) -> None:
        waiting = self._waiting[workflow_id]
        most = _FEWER_PER_UPDATE.get(identity["kind"], _OPERATIONS_PER_UPDATE)
        while waiting:
            taken, waiting[:most] = waiting[:most], []
            update = self._deliver(workflow_id, identity, [request for request, _ in taken])
            (results,) = await asyncio.gather(
                asyncio.wait_for(update, _UPDATE_SECONDS), return_exceptions=True
            )
            for position, (_, answer) in enumerate(taken):
                if answer.done():
                    continue
                if isinstance(results, BaseException):
                    failure = ConnectionError(f"{workflow_id} did not answer: {str(results) or 'timed out'}")
                    failure.__cause__ = results
                    answer.set_exception(failure)
                else:
                    answer.set_result(results[position])
        del self._waiting[workflow_id]

    async def _deliver(self, workflow_id: str, identity: Object, requests: list[Object]) -> Json:
        """Send requests to a workflow, until Temporal answers or refuses.

        Every try has the same id, so that Temporal applies the update once.
        """
        update_id = secrets.token_hex(8)
        while True:
            try:
                return await self._apply(workflow_id, identity, requests, update_id)
            except (RPCError, WorkflowUpdateRPCTimeoutOrCancelledError) as error:
                task = asyncio.current_task()
                # The SDK reports our own timeout's cancel as this error too.
                if is_refusal(error) or (task and task.cancelling()):
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _apply(
        self, workflow_id: str, identity: Object, requests: list[Object], update_id: str
    ) -> Json:
        async def update(given: Object, memo: Object, reuse: WorkflowIDReusePolicy) -> Json:
            start = WithStartWorkflowOperation[Json, Json](
                KEEPER,
                given,
                id=workflow_id,
                task_queue=state_queue(identity["scope"]),
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=reuse,
                memo=memo,
            )
            try:
                return await self.temporal.execute_update_with_start_workflow(
                    APPLY, requests, start_workflow_operation=start, id=update_id
                )
            except (WorkflowAlreadyStartedError, RPCError):
                # The SDK has put the error into this future too. Unread, asyncio would log its traceback.
                with suppress(WorkflowAlreadyStartedError, RPCError):
                    await start.workflow_handle()
                raise

        # Temporal refuses this if the last workflow has closed, so only then is a look at it needed.
        with suppress(WorkflowAlreadyStartedError):
            return await update(identity, identity, WorkflowIDReusePolicy.REJECT_DUPLICATE)
        given, memo, last = identity, identity, await find(self.temporal, workflow_id)
        if last and last.status != WorkflowExecutionStatus.COMPLETED:
            given, memo = identity | {RESTORES: last.run_id}, identity | await memo_of(last)
        return await update(given, memo, WorkflowIDReusePolicy.ALLOW_DUPLICATE)

    async def restore_all(self, scope: str, since: float | None) -> None:
        """Start again the workflows that were cut off, since some have work to do though nobody asks for them."""
        terms = [f"WorkflowType = '{KEEPER}'", f"TaskQueue = {quoted(state_queue(scope))}"]
        terms.append("ExecutionStatus IN ('Terminated', 'Canceled')")
        terms += [f"CloseTime >= {quoted(timestamp(since))}"] if since else []
        async for listed in self.temporal.list_workflows(" AND ".join(terms)):
            last = await find(self.temporal, listed.id)
            if last and last.run_id == listed.run_id and (memo := await memo_of(last)).keys() >= {*IDENTITY}:
                await self.temporal.start_workflow(
                    KEEPER,
                    {name: memo[name] for name in IDENTITY} | {RESTORES: last.run_id},
                    id=last.id,
                    task_queue=last.task_queue,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    memo=memo,
                )

    async def summary(self, scope: str, kind: str, name: str) -> Object | None:
        """The state as its workflow's memo has it, which costs no workflow task and needs no worker."""
        found = await find(self.temporal, shared_state_id(scope, kind, name))
        # One that was cut off still speaks for its state, which its successor takes over.
        if not found or found.status == WorkflowExecutionStatus.COMPLETED:
            return None
        summary: Object | None = await found.memo_value(SUMMARY, None)
        return summary

    async def circuit(self, scope: str, name: str) -> CircuitSummary:
        return cast(CircuitSummary, await self.summary(scope, "circuit", name) or {})

    async def credits(self, scope: str) -> CreditsSummary:
        return cast(CreditsSummary, await self.summary(scope, "credits", "project") or {})

    async def penalties(self, scope: str, flow: str) -> PenaltiesSummary:
        return cast(PenaltiesSummary, await self.summary(scope, "penalties", flow) or {})

    async def summaries(self, kind: str) -> AsyncIterator[Object]:
        """The summary of each piece of state of a kind, with its `scope` and `name`."""
        # The on-error runs that it starts have its id as the start of theirs.
        ours = f"WorkflowType = '{KEEPER}' AND WorkflowId STARTS_WITH 'catchflow:{kind}:'"
        query = f"{ours} AND ExecutionStatus NOT IN ('Completed', 'ContinuedAsNew')"
        seen = set()
        async for listed in self.temporal.list_workflows(query):
            memo = {} if listed.id in seen else await memo_of(listed)
            seen.add(listed.id)
            if found := memo and await self.summary(memo["scope"], kind, memo["name"]):
                yield found | {"scope": memo["scope"], "name": memo["name"]}

    async def serve(self, request: Object) -> Json:
        """Apply a workflow's request.

        It skips a success that ends no run of failures, and frees the slots of runs that have ended before it
        refuses one.
        """
        where = request["scope"], request["kind"], request["name"]
        operation = request["operation"]
        if operation == "succeeded" and not (await self.summary(*where) or {}).get("failures"):
            return False
        answer = await self.ask(*where, operation, request["id"], **request["arguments"])
        if operation == "acquire" and not answer["granted"]:
            # The watcher frees the slots of terminated runs too, but not every run has a watcher.
            runs = await asyncio.gather(*(find(self.temporal, holder[0]) for holder in answer["holders"]))
            pairs = zip(answer["holders"], runs, strict=True)
            gone = [
                holder
                for holder, run in pairs
                if not (run and is_open(run) and holder[1] in (run.run_id, run.raw_info.first_run_id))
            ]
            for holder in gone:
                await self.ask(*where, "release", run=holder)
            return await self.ask(*where, operation, **request["arguments"]) if gone else answer
        return answer
