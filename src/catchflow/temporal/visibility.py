"""Reads many workflows from Temporal's lists at little cost."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from itertools import chain
from typing import TypeVar

from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import ListWorkflowExecutionsRequest
from temporalio.client import Client

from catchflow.language.errors import CatchflowError
from catchflow.language.values import digest, from_json
from catchflow.temporal.histories import find, quoted
from catchflow.temporal.protocol import OWN_QUEUE_PREFIX

T = TypeVar("T")

_PAGE = 1000
_IDS_PER_QUERY = 2500
# Lists lag and are rationed, so up to this many workflows are asked for one by one.
_ASKED_SINGLY = 50


def own_queue_prefix(scope: str) -> str:
    """What the task queues of a project's commands that bring their own worker start with."""
    return f"{OWN_QUEUE_PREFIX}for-{digest(scope)[:8]}-"


def of_project(scope: str) -> str:
    """A visibility term for a project's task queue and those of its commands."""
    return f"(TaskQueue = {quoted(scope)} OR TaskQueue STARTS_WITH '{own_queue_prefix(scope)}')"


async def pages(temporal: Client, query: str) -> AsyncIterator[Sequence[WorkflowExecutionInfo]]:
    """Yield the pages of a visibility query as Temporal sends them.

    The SDK's own objects take longer to build than a page takes to fetch.
    """
    request = ListWorkflowExecutionsRequest(namespace=temporal.namespace, query=query, page_size=_PAGE)
    while True:
        page = await temporal.workflow_service.list_workflow_executions(request, retry=True)
        yield page.executions
        if not page.next_page_token:
            return
        request.next_page_token = page.next_page_token


async def listed(temporal: Client, query: str) -> list[WorkflowExecutionInfo]:
    return [info async for page in pages(temporal, query) for info in page]


async def existing(temporal: Client, workflow_ids: Collection[str]) -> set[str]:
    """Those of the ids that Temporal has a workflow for."""
    # On SQLite, a query matches nothing with these characters.
    odd = {id for id in workflow_ids if '"' in id or "\\" in id or not id.isprintable()}
    singly = workflow_ids if len(workflow_ids) <= _ASKED_SINGLY else odd
    found, rest = set[str](), [quoted(id) for id in workflow_ids if id not in singly]
    for batch in _batches(list(singly), _ASKED_SINGLY):
        found.update(run.id for run in await asyncio.gather(*(find(temporal, id) for id in batch)) if run)
    queries = (f"WorkflowId IN ({', '.join(batch)})" for batch in _batches(rest, _IDS_PER_QUERY))
    answers = await asyncio.gather(*(listed(temporal, query) for query in queries))
    return found | {info.execution.workflow_id for info in chain(*answers)}


def _batches(values: list[str], size: int) -> list[list[str]]:
    return [values[at : at + size] for at in range(0, len(values), size)]


async def memo_entry(temporal: Client, info: WorkflowExecutionInfo, name: str, kind: type[T]) -> T | None:
    """Decode one entry of a listed workflow's memo.

    None if it has none, or one that can't be read: another project may have other keys.
    """
    if name not in info.memo.fields:
        return None
    payload, codec = info.memo.fields[name], temporal.data_converter.payload_codec
    assert codec
    try:
        return from_json((await codec.decode([payload]))[0].data, type=kind)
    except (CatchflowError, ValueError):
        return None
