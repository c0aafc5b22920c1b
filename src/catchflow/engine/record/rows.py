"""Writes what steps do into their rows and the run's log, cut short and masked."""

from catchflow.engine.frame import Frame, Visit
from catchflow.engine.reporting.summary import LogLine, Row, RowStatus
from catchflow.language.durations import timestamp
from catchflow.language.kinds.masking import masked
from catchflow.language.masking.credentials import ALL_SECRET, mask_error, preview
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.plan import Node
from catchflow.language.values import Json

_PREVIEW_BYTES = 4000
_ALL_PREVIEWS_BYTES = 400_000
_LOG_LINE_BYTES = 2000


def row_of(node: Node, frame: Frame, path: str) -> Row | None:
    """The step's row, which is begun if it has none. None inside a loop."""
    if frame.item:
        return None
    ledger = frame.run.ledger
    return ledger.summary.rows.get(path) or ledger.put(
        Row(
            id=node.id,
            name=node.name,
            kind=node.kind,
            path=path,
            status="running",
            started_at=timestamp(frame.run.now()),
            max_attempts=node.retry.max_attempts if node.retry else None,
        )
    )


def skip(node: Node, frame: Frame) -> None:
    """Show a step as skipped."""
    if (row := row_of(node, frame, frame.prefix + node.id)) and row.is_open:
        row.status, row.ended_at = "skipped", row.started_at


def drop(frame: Frame, ids: list[str]) -> None:
    """Remove the rows of these steps, and of their compensation."""
    ledger, paths = frame.run.ledger, {frame.prefix + step_id for step_id in ids}
    for path in () if frame.item else list(ledger.summary.rows):
        if path in paths or path.partition("/compensate/")[0] in paths:
            ledger.drop(path)


def set_input(visit: Visit, input: Json) -> None:
    """Keep a step's input for its errors, and show it in its row."""
    visit.input = input
    if visit.row and visit.row.is_open and visit.row.input is None:
        visit.row.input = _preview(masked(visit.node.kind, input), visit.frame)
        visit.run.ledger.put(visit.row)


def set_output(visit: Visit, output: Json) -> None:
    if visit.row and output is not None:
        is_secret = visit.node.secret or ALL_SECRET in visit.frame.credentials
        visit.row.output = REDACTED if is_secret else _preview(output, visit.frame)


def end(visit: Visit, status: RowStatus) -> None:
    if row := visit.row:
        error = visit.entry.error if visit.entry.delay is None else None
        row.status, row.ended_at = status, timestamp(visit.run.now())
        row.error = error and mask_error(error, visit.frame.credentials)


def log(frame: Frame, path: str, message: str) -> None:
    shown = preview(message, frame.credentials, _LOG_LINE_BYTES)
    frame.run.ledger.note(LogLine(at=timestamp(frame.run.now()), path=path, message=shown))


def _preview(value: Json, frame: Frame) -> Json:
    limit = min(_PREVIEW_BYTES, _ALL_PREVIEWS_BYTES // (2 * len(frame.run.flow.by_key) or 1))
    return preview(value, frame.credentials, limit)
