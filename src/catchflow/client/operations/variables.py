"""Lists, reads and changes a project's variables. Credentials in them are masked, as in records."""

import asyncio
import secrets
from datetime import timedelta
from functools import partial

from temporalio.client import WorkflowExecutionStatus

from catchflow.client.shapes import Variable
from catchflow.history.records import NotFoundError
from catchflow.hosting.cluster import Cluster, UnreachableError
from catchflow.language.durations import seconds, timestamp
from catchflow.language.errors import invalid_input
from catchflow.language.masking.credentials import mask, unmasked
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.values import Json, json_of, text
from catchflow.temporal.histories import find, has_workers
from catchflow.temporal.protocol import state_queue
from catchflow.temporal.shared_state import SharedState, shared_state_id
from catchflow.temporal.variables import HOLDER, ProjectVariables
from catchflow.worker import state_worker
from catchflow.workflows.shared_state.variables import StoredVariable

# Temporal lists a worker for some minutes after it has gone.
_WORKER_SECONDS = 0.5
_MAX_BY_LENGTH = 200


async def listed(cluster: Cluster, task_queue: str, prefix: str) -> list[Variable]:
    """List the variables whose names start with `prefix`."""
    found = await _read(cluster, task_queue, "listed", prefix=prefix) or {}
    return [_shown(name, StoredVariable(*held)) for name, held in found.items()]


async def get(cluster: Cluster, task_queue: str, name: str) -> Variable:
    if not (held := await _read(cluster, task_queue, "get", variable=name)):
        raise _not_set(name)
    return _shown(name, StoredVariable(*held))


async def put(
    cluster: Cluster, task_queue: str, name: str, value: Json, ttl: timedelta | float | str | None, by: str
) -> None:
    """Set a variable. Where the value is masked as `get` gave it, the credential stays. Raises StepError."""
    value = json_of(value)
    if REDACTED in text(value) and (held := await _read(cluster, task_queue, "get", variable=name)):
        value = unmasked(value, _shown(name, StoredVariable(*held))["value"], StoredVariable(*held).value)
    variables = ProjectVariables(partial(_ask, cluster, task_queue))
    await variables.set(name, value, by=by[:_MAX_BY_LENGTH], key=secrets.token_hex(), ttl=_seconds(ttl))


async def delete(cluster: Cluster, task_queue: str, name: str) -> None:
    variables = ProjectVariables(partial(_ask, cluster, task_queue))
    if not (await _are_any(cluster, task_queue) and await variables.delete(name, key=secrets.token_hex())):
        raise _not_set(name)


def _seconds(ttl: timedelta | float | str | None) -> float | None:
    try:
        found = None if ttl is None else seconds(ttl.total_seconds() if isinstance(ttl, timedelta) else ttl)
    except ValueError as error:
        raise invalid_input(f"The ttl is not usable: {error}.") from None
    if found is not None and found < 0.001:
        raise invalid_input("The ttl is not usable: wanted 1ms or more. Leave it out to keep the value.")
    return found


def _not_set(name: str) -> NotFoundError:
    return NotFoundError(
        f"The variable {name!r:.210} is not set. `catchflow variables` lists those that are."
    )


def _shown(name: str, held: StoredVariable) -> Variable:
    return Variable(
        name=name,
        value=mask({name: held.value})[name],
        set_by=held.set_by,
        set_at=timestamp(held.set_at),
        expires_at=timestamp(held.expires_at) if held.expires_at else None,
    )


async def _are_any(cluster: Cluster, task_queue: str) -> bool:
    holder = await find(cluster.temporal, shared_state_id(task_queue, *HOLDER))
    return bool(holder and holder.status != WorkflowExecutionStatus.COMPLETED)


async def _read(cluster: Cluster, task_queue: str, operation: str, **arguments: Json) -> Json:
    """Apply an operation that only reads.

    None if the project has no variables, for which no workflow is started.
    """
    are_any = await _are_any(cluster, task_queue)
    return await _ask(cluster, task_queue, operation, **arguments) if are_any else None


async def _ask(cluster: Cluster, task_queue: str, operation: str, **arguments: Json) -> Json:
    """Apply an operation to the project's variables.

    If no worker of the project answers, this process serves the request itself.
    """
    asking = asyncio.create_task(
        SharedState(cluster.temporal).ask(task_queue, *HOLDER, operation, **arguments)
    )
    try:
        if await has_workers(cluster.temporal, state_queue(task_queue)):
            await asyncio.wait([asking], timeout=_WORKER_SECONDS)
        if not asking.done():
            async with state_worker(cluster, task_queue):
                await asyncio.wait([asking])
        return asking.result()
    except ConnectionError as error:
        raise UnreachableError(str(error)) from None
    finally:
        asking.cancel()
