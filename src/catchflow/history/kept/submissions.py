"""Finds a submission's kept runs, so that it stays halted after Temporal has dropped the run that halts it."""

from collections.abc import Set

from temporalio.client import Client, WorkflowExecutionDescription

from catchflow.history.kept import copies
from catchflow.language.values import digest
from catchflow.storage.kept_runs import SUBMISSIONS, KeptRuns
from catchflow.storage.payloads import folder_of
from catchflow.temporal import protocol
from catchflow.temporal.histories import memo_of


def _folder(submission_id: str) -> str:
    return f"{SUBMISSIONS}/{digest(protocol.indexed(submission_id))}"


def family_of(key: str) -> str:
    return key.rpartition("/")[2].partition(".")[0]


async def add(kept: KeptRuns, run: WorkflowExecutionDescription) -> None:
    """Note a kept run under its submission, if it has one."""
    # On a cluster that lacks our search attributes, a run puts them in its memo.
    found = run.typed_search_attributes.get(protocol.SUBMISSION) or (await memo_of(run)).get(
        protocol.SUBMISSION.name
    )
    if isinstance(found, str):
        await kept.put(f"{_folder(found)}/{folder_of(run.id)}.{run.run_id}", run.id.encode())


async def kept_runs(
    temporal: Client, submission_id: str, but: Set[str]
) -> list[WorkflowExecutionDescription]:
    """Those that the store does not know to be resolved. `but` has Temporal's ids of runs to leave out."""
    if not (kept := KeptRuns.of(temporal)):
        return []
    found = []
    for key in await kept.objects(_folder(submission_id)):
        if (execution := key.rpartition(".")[2]) in but or not (run_id := await kept.get(key)):
            continue
        run = await copies.described(temporal, run_id.decode(), execution)
        if run and not await copies.resolution(temporal, run):
            found.append(run)
    return found
