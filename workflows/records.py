"""The run record, which is a stored format, and the alert that is made from it."""

from catchflow.language.credentials import ALL_SECRET, found_in, mask, mask_error, within
from catchflow.language.durations import timestamp
from catchflow.language.plan import FORMAT
from catchflow.language.redaction import REDACTED
from catchflow.language.values import Json, Object, bounded, size
from catchflow.workflows.ledger import Ledger

_MAX_INPUT_BYTES = 16_000
_MAX_STEPS_BYTES = 24_000
_MAX_CLEANUP_ERRORS = 5
_NOT_IN_ALERTS = (
    "log",
    "log_lines_dropped",
    "counts",
    "source",
    "cut",
    "log_level",
    "scope",
    "held_alert",
    "approvals",
    "waits",
)
_STEP_FIELDS = ("id", "path", "status", "continued", "attempts")
_ERROR_FIELDS = ("type", "code", "message", "status")


def blank_record(run_id: str, flow: str, started: float) -> Object:
    return {
        "id": run_id,
        "flow": flow,
        "status": "running",
        "input": None,
        "output": None,
        "error": None,
        "steps": [],
        "on_failure": [],
        # Failures of `compensate` and `finally` steps in a run that had failed or was cancelled already.
        "cleanup_errors": [],
        "held_alert": None,
        "submission": None,
        "resumed_from": None,
        "resumed_by": None,
        "started_at": timestamp(started),
        "ended_at": None,
        "url": None,
        "owner": None,
        "role": "run",
        "log_level": "info",
        "dry_run": False,
        # `{step, message}` of those that are waiting.
        "approvals": [],
        # The deployment whose shared state it uses.
        "scope": None,
        "parent": None,
        "detached": [],
        "source": None,
        "log": [],
        "log_lines_dropped": 0,
        "counts": {},
        "format": FORMAT,
        # Which of `input` and `output` are too large to stand here. Clients read them from the history.
        "cut": [],
    }


def masked_record(record: Object, ledger: Ledger, input: Json, output: Json) -> Object:
    """Mask the parts that are not the ledger's. `input` and `output` are the whole values."""
    known, whole = ledger.credentials, {"input": input, "output": output}
    # A client masks a large value by its fields alone, so one that needs more stays cut.
    cut = [name for name in record["cut"] if not within(whole[name], known, but=found_in(whole[name]))]
    shown = {name: mask(record[name], known) for name in ("input", "output", "submission")}
    secret_outputs = (row.get("output") for row in ledger.rows if row["node"].secret or ALL_SECRET in known)
    if output is not None and output in secret_outputs:
        shown["output"], cut = REDACTED, [name for name in cut if name != "output"]
    return record | shown | {"cut": cut, "error": record["error"] and mask_error(record["error"], known)}


def alert(record: Object, **occasion: Json) -> Object:
    """The record, cut down to what any webhook or queue accepts. `catchflow show` has the rest.

    An alert about anything but a failure has an `event`.
    """
    steps: list[Object] = []
    room = _MAX_STEPS_BYTES
    for step in reversed(record["steps"]):
        error = step["error"] and {field: step["error"][field] for field in _ERROR_FIELDS}
        brief = {field: step[field] for field in _STEP_FIELDS} | {"error": error}
        brief |= {field: step[field] for field in ("progress", "compensated") if field in step}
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
