"""The workflows that report a watched workflow: their ids, and what they publish in their memos."""

from msgspec import Struct
from temporalio.client import Client

from catchflow.temporal import visibility
from catchflow.temporal.histories import quoted
from catchflow.temporal.protocol import WATCHED_ALERT, WATCHED_REPORT

ALL = f"WorkflowType = '{WATCHED_REPORT}'"


class Alerted(Struct, frozen=True):
    """What a report has found and done. One that was stuck and has gone on has no `code`."""

    # Temporal's run id of the watched workflow.
    execution: str
    code: str | None
    step: str | None
    url: str | None
    # The id and the flow of each on-error run.
    handlers: tuple[tuple[str, str], ...] = ()
    held_alert: str | None = None
    # Also that of the memo's other entries.
    format: int = 1


def report_id(execution: str, is_stuck: bool, scope: str) -> str:
    return f"{WATCHED_REPORT}:{execution}:{'stuck' if is_stuck else 'failed'}:{scope}"


async def of_execution(temporal: Client, execution: str) -> list[Alerted]:
    return await newest(temporal, f"WorkflowId STARTS_WITH {quoted(f'{WATCHED_REPORT}:{execution}:')}")


async def has_failed(temporal: Client, execution: str) -> bool:
    return any(alerted.code not in (None, "stuck") for alerted in await of_execution(temporal, execution))


async def newest(temporal: Client, term: str | None, limit: int = 1000) -> list[Alerted]:
    """What the newest reports have published. Open reports come first, and then the last to end."""
    listed = temporal.list_workflows(f"{ALL} AND {term}" if term else ALL, limit=limit, page_size=limit)
    found = [
        await visibility.memo_entry(temporal, run.raw_info, WATCHED_ALERT, Alerted) async for run in listed
    ]
    return [alerted for alerted in found if alerted]
