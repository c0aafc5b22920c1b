"""The run record, which is what users see of a run, and the alert that is made from it."""

from collections import defaultdict

from catchflow.engine.record.repairs import repair_record
from catchflow.engine.record.shapes import DecisionRecord, RunLink, RunRecord, StepRecord
from catchflow.engine.reporting.ledger import Ledger
from catchflow.engine.reporting.needs import ApprovalNeed, EventNeed
from catchflow.engine.reporting.reports import End, RunLog
from catchflow.engine.reporting.summary import (
    CleanupError,
    Decided,
    ItemError,
    Link,
    LogLine,
    Repair,
    Row,
    Shown,
)
from catchflow.language.durations import timestamp
from catchflow.language.errors import Error
from catchflow.language.masking.credentials import Credentials, found_in, mask, mask_error, within
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.plan import FORMAT
from catchflow.language.values import Json, Object, ReadOnlyObject, bounded, size

_MAX_VALUE_BYTES = 256_000
_MAX_INPUT_BYTES = 16_000
_MAX_STEPS_BYTES = 24_000
_MAX_CLEANUP_ERRORS = 5
_NOT_IN_ALERTS = (
    "log",
    "log_lines_dropped",
    "counts",
    "source",
    "log_level",
    "scope",
    "held_alert",
    "approvals",
    "decisions",
    "events",
    "waits",
    "repairs",
)
_STEP_FIELDS = ("id", "path", "status", "continued", "attempts")
_ERROR_FIELDS = ("type", "code", "message", "status")


def shown(value: Json, known: Credentials, is_secret: bool = False) -> Shown:
    """A run's input or output as its record has it."""
    if is_secret and value is not None:
        return Shown(value=REDACTED)
    start = bounded(value, _MAX_VALUE_BYTES)
    # A client masks a large value by its fields alone, so one that needs more stays cut.
    return Shown(
        value=mask(start, known), is_cut=start is not value and not within(value, known, found_in(value))
    )


def mask_again(ledger: Ledger, input: Json, known: Credentials) -> None:
    """Mask the run's summary with all the credentials known by now.

    A step may have marked as secret what earlier ones had shown already.
    """
    summary = ledger.summary
    if (masked := shown(input, known)) != summary.input:
        summary.input, ledger.is_input_changed = masked, True
    for row in summary.rows.values():
        before = (row.input, row.output, row.error)
        after = (mask(row.input, known), mask(row.output, known), row.error and mask_error(row.error, known))
        if after != before:
            row.input, row.output, row.error = after
            ledger.put(row)


def blank_record(run_id: str, flow: str, started: float) -> RunRecord:
    """The record of a run that has done nothing yet."""
    return {
        "id": run_id,
        "flow": flow,
        "status": "running",
        "input": None,
        "output": None,
        "error": None,
        "steps": [],
        "on_failure": [],
        "cleanup_errors": [],
        "held_alert": None,
        "submission": None,
        "resumed_from": None,
        "resumed_by": None,
        "repairs": [],
        "started_at": timestamp(started),
        "ended_at": None,
        "url": None,
        "owner": None,
        "role": "run",
        "log_level": "info",
        "dry_run": False,
        "approvals": [],
        "decisions": [],
        "events": [],
        "scope": None,
        "parent": None,
        "detached": [],
        "source": None,
        "log": [],
        "log_lines_dropped": 0,
        "counts": {},
        "format": FORMAT,
    }


def record_of(log: RunLog) -> RunRecord:
    """The record of a run that has reported its setup."""
    setup, summary, totals = log.setup, log.summary, log.summary.totals
    assert setup
    flow, notes = setup.plan.flow, summary.notes
    in_loops: dict[str, list[ItemError]] = defaultdict(list)
    for note in notes:
        if (
            isinstance(note, ItemError)
            and (row := summary.rows.get(note.loop))
            and note.since in (None, row.started_at)
        ):
            in_loops[note.loop].append(note)
    asked = [need for need in log.needs.values() if isinstance(need, ApprovalNeed)]
    awaited = [need for need in log.needs.values() if isinstance(need, EventNeed)]
    links = [note for note in notes if isinstance(note, Link)]
    record = blank_record(setup.run_id, flow.name, setup.started)
    record.update(
        {
            "status": "waiting" if asked or awaited else "running",
            "input": summary.input and summary.input.value,
            "error": totals.error and mask_error(totals.error, {}),
            "steps": [_step(row, in_loops.get(path, [])) for path, row in summary.rows.items()],
            "on_failure": [running(link.id, link.flow) for link in links if link.role == "on_error"],
            "cleanup_errors": [note.error for note in notes if isinstance(note, CleanupError)],
            "submission": mask(setup.submission),
            "resumed_from": setup.resumed_from,
            "repairs": [repair_record(note) for note in notes if isinstance(note, Repair)],
            "url": setup.environment.url_of(setup.run_id),
            "owner": flow.owner,
            "role": setup.role,
            "log_level": flow.log_level,
            "dry_run": flow.dry_run,
            "approvals": [
                {"step": need.path, "message": need.message}
                | ({"fields": need.fields} if need.fields else {})
                for need in asked
            ],
            "decisions": [_decision(note) for note in notes if isinstance(note, Decided)],
            "events": [
                {
                    "step": n.path,
                    "event": n.want.name,
                    "expires_at": timestamp(n.expires) if n.expires else None,
                }
                for n in awaited
            ],
            "scope": setup.environment.scope,
            "parent": setup.parent,
            "detached": [{"id": link.id, "flow": link.flow} for link in links if link.role == "detached"],
            "source": flow.source,
            "log": [
                {"at": n.at, "path": n.path, "message": n.message} for n in notes if isinstance(n, LogLine)
            ],
            "log_lines_dropped": totals.lines_dropped,
            "counts": dict(totals.counts),
        }
    )
    if totals.cost:
        record["cost"] = totals.cost
    if setup.environment.rehearsal is not None:
        record["waits"] = totals.waits
    if isinstance(end := log.next, End):
        record.update({"status": end.status, "error": end.error, "ended_at": timestamp(end.at)})
        record["output"] = end.shown and end.shown.value
        close_steps(record)
    return record


def running(run_id: str, flow: str) -> RunLink:
    return {"id": run_id, "flow": flow, "status": "running"}


def close_steps(record: RunRecord) -> None:
    """Mark the open steps of a run that has ended as cancelled."""
    record["events"] = []
    for step in record["steps"]:
        if step["status"] in ("running", "waiting"):
            step["status"], step["ended_at"] = "cancelled", record["ended_at"]


def hold_alert(record: RunRecord, why: str) -> None:
    """Record why a run's failure sent no alert."""
    record["held_alert"] = why
    record["log"].append({"at": record["ended_at"], "path": "on_failure", "message": why})


def _step(row: Row, errors: list[ItemError]) -> StepRecord:
    step: StepRecord = {
        "id": row.id,
        "name": row.name,
        "kind": row.kind,
        "path": row.path,
        "status": row.status,
        "continued": row.continued,
        "reused": row.reused,
        "attempts": len(row.attempts) or int(row.status != "skipped" and row.max_attempts is None),
        "max_attempts": row.max_attempts or 1,
        "attempt_history": list(row.attempts),
        "error": row.error,
        "input": row.input,
        "output": row.output,
        "started_at": row.started_at,
        "ended_at": row.ended_at,
    }
    if row.rule:
        step["rule"] = row.rule
    if row.child:
        step["child"] = row.child
    if row.activity:
        step["activity"] = row.activity
    if row.progress:
        step["progress"] = row.progress
    if row.rounds is not None:
        step["rounds"] = row.rounds
    if row.causes or row.inner or errors:
        _add_inside(step, row, errors)
    if row.given:
        step["given"] = row.given
    if row.compensated:
        step["compensated"] = True
    if row.sending:
        step["sending"] = True
    return step


def _add_inside(step: StepRecord, row: Row, errors: list[ItemError]) -> None:
    for note in sorted(errors, key=lambda note: note.index):
        listed = step.setdefault("handled", []) if note.is_handled else step.setdefault("failures", [])
        listed.append(
            {
                "index": note.index,
                "path": note.path,
                "item": note.item,
                "error": note.error,
                "child": note.child,
            }
        )
    step["inner"] = row.inner
    step["causes"] = [
        {
            "step": cause.step,
            "code": cause.code,
            "status": cause.status,
            "outcome": "handled" if cause.is_handled else "failed",
            "count": cause.count,
            "message": cause.message,
        }
        for cause in sorted(row.causes, key=lambda cause: (cause.is_handled, -cause.count, cause.message))
    ]


def _decision(note: Decided) -> DecisionRecord:
    return {
        "step": note.path,
        "message": note.message,
        "approved": note.approved,
        "by": note.by,
        "comment": note.comment,
        "values": note.values,
        "at": note.at,
    }


def first_error(record: RunRecord) -> Error | None:
    """The error that a list shows for a run: what failed it, or else the first that it went on past."""
    passed_over = (
        error
        for step in record["steps"]
        for error in (step["error"], *(inside["error"] for inside in step.get("handled", ())[:1]))
    )
    return record["error"] or next(filter(None, passed_over), None)


def alert(record: ReadOnlyObject, **occasion: Json) -> Object:
    """An on-error flow's input: the run's record, cut down to what any webhook or queue accepts.

    `catchflow show` has the rest.

    An alert about anything but a failure has an `event`.
    """
    steps: list[Object] = []
    room = _MAX_STEPS_BYTES
    for step in reversed(record["steps"]):
        error = step["error"] and {field: step["error"][field] for field in _ERROR_FIELDS}
        brief = {field: step[field] for field in _STEP_FIELDS} | {"error": error}
        brief |= {field: step[field] for field in ("progress", "rounds", "compensated") if field in step}
        if (room := room - size(brief)) < 0:
            break
        steps.append(brief)
    flow_run = {name: value for name, value in record.items() if name not in _NOT_IN_ALERTS} | {
        "input": mask(bounded(record["input"], _MAX_INPUT_BYTES)),
        "steps": steps[::-1],
        "steps_left_out": len(record["steps"]) - len(steps),
        "cleanup_errors": record["cleanup_errors"][:_MAX_CLEANUP_ERRORS],
        "on_failure": record["on_failure"][-10:],
        "detached": record["detached"][-10:],
    }
    state = "halted" if record["status"] in ("failed", "cancelled") else record["status"]
    submission = {"submission": record["submission"] | {"state": state}} if record["submission"] else {}
    return {"flow_run": flow_run} | submission | occasion
