"""The text that Temporal's UI shows under a running run's details: its steps, and how each stands."""

from catchflow.engine.reporting.summary import Row, Summary
from catchflow.language.plan import FlowPlan
from catchflow.language.wording import counted

_MAX_LINES = 40


def details(flow: FlowPlan, summary: Summary) -> str:
    """A run's steps as a Markdown list.

    It holds only the flow's own ids and our words, and none of the run's data.
    """
    rows = list(summary.rows.values())
    lines = [f"- `{row.path}` {_state(row)}" for row in rows[-_MAX_LINES:]]
    if len(rows) > _MAX_LINES:
        lines.insert(0, f"- {len(rows) - _MAX_LINES:,} earlier steps")
    if summary.totals.steps_done is None:
        ahead = [node for node in flow.steps[: len(rows) + _MAX_LINES] if node.id not in summary.rows]
        lines += (f"- `{node.id}` not begun" for node in ahead)
    return "\n".join(lines)


def _state(row: Row) -> str:
    state = "failed, and passed over" if row.continued else "compensated" if row.compensated else row.status
    if progress := row.progress:
        return f"{state}: {progress['done']:,} of {progress['total']:,} items, {progress['failed']:,} failed"
    if row.rounds is not None:
        return f"{state}: {counted(row.rounds, 'round')} done"
    return f"{state}, retrying" if row.status == "running" and row.attempts else state
