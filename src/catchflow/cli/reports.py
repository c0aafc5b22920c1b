"""How a run reads in the terminal."""

import shlex
from collections.abc import Callable
from typing import Any

from catchflow.client.runs.timeline import Event, took
from catchflow.language.errors import Error
from catchflow.language.values import ReadOnlyObject, bounded, text
from catchflow.language.wording import NOT_RESUMED, counted

Print = Callable[..., None]
_LOOKS: dict[str, tuple[str, dict[str, Any]]] = {
    "started": ("·", {"dim": True}),
    "retrying": ("↻", {"fg": "yellow"}),
    "completed": ("✓", {"fg": "green"}),
    "reused": ("=", {"dim": True}),
    "failed": ("✗", {"fg": "red"}),
    "continued": ("!", {"fg": "yellow"}),
    "skipped": ("-", {"dim": True}),
    "cancelled": ("■", {"dim": True}),
    "log": ("»", {}),
}
_COLOURS = {"completed": "green", "failed": "red"}
_SHOWN_FAILURES = 3
_SHOWN_CAUSES = 5
_SHOWN_WAITS = 10


def print_event(event: Event, out: Print, lead: str = "") -> None:
    mark, style = _LOOKS[event.name]
    out(f"  {lead}{mark} {event.path}: {event.text}", **style)


def print_status(record: ReadOnlyObject, out: Print) -> None:
    status = record["status"]
    verb = "was cancelled" if status == "cancelled" else f"{status.replace('_', ' ')} in {took(record)}"
    verb = verb if record["ended_at"] else f"is {status}"
    cost = f" It cost {text(record['cost']).removesuffix('.0')}." if "cost" in record else ""
    out(f"Run {record['id']} {verb}.{cost}", fg=_COLOURS.get(status, "yellow"), bold=True)


def print_error(error: Error, out: Print) -> None:
    """Print an error's step, message, detail and advice, each under its label."""
    attempts = f", after {error['attempts']} attempts" if error["attempts"] > 1 else ""
    fields = {
        "Step": error["path"],
        "Error": f"{error['message']} ({error['type']}: {error['code']}{attempts})",
        "Detail": error["detail"],
        "Answer": error["type"] == "partner" and bounded(text(error["body"]), 300),
        "Trace": error["stack_trace"] and error["stack_trace"].rstrip().replace("\n", "\n" + " " * 10),
        "Advice": error["suggestion"],
    }
    for name, value in fields.items():
        if value:
            out(f"  {name:<7} {value}")


def print_trouble(record: ReadOnlyObject, out: Print) -> None:
    """What went wrong, who was told, and what to do next."""
    if record["error"]:
        print_error(record["error"], out)
    _print_causes(record, out)
    for error in record["cleanup_errors"][:_SHOWN_FAILURES]:
        out(f"  Clean-up failed too, at {error['path']}: {error['message']}", fg="red")
    if (more := len(record["cleanup_errors"]) - _SHOWN_FAILURES) > 0:
        out(f"  {counted(more, 'more clean-up step')} failed.", fg="red")
    for link in record["on_failure"][-10:]:
        alarm = link["status"] == "failed"
        note = " It is kept as a dead letter: catchflow dlq list" if alarm else ""
        verb = "is still running" if link["status"] == "running" else link["status"].replace("_", " ")
        out(f"On-error flow {link['flow']} {verb} ({link['id']}).{note}", fg="red" if alarm else None)
    if record["held_alert"]:
        out(record["held_alert"], dim=True)
    elif record["status"] == "failed" and not record["on_failure"] and record["role"] == "run":
        out("Nobody was notified: no on-error flow ran. See `on_failure`.", dim=True)
    if letters := record["counts"].get("dead_letters"):
        out(
            f"Its dead letters hold {counted(letters, 'failed item')}: catchflow dlq list --run {shlex.quote(record['id'])}"
        )
    for line in _awaited(record):
        out(line)
    print_advice(record, out)
    if "advice" not in record and (standing := _standing(record)):
        out(standing)


def _print_causes(record: ReadOnlyObject, out: Print) -> None:
    """Print the errors inside loops, unless the only one is the run's."""
    for step in record["steps"]:
        causes = step.get("causes", [])
        if sum(cause["count"] for cause in causes) <= (bool(step["error"]) and not step["continued"]):
            continue
        for cause in causes[:_SHOWN_CAUSES]:
            what = f"{cause['code']} at {cause['step']}. The first: " if cause["code"] else ""
            out(f"  {step['path']}: {cause['count']:,} {cause['outcome']}, {what}{cause['message']}")
        out(f"  Each with its answer: catchflow items {shlex.quote(record['id'])}", dim=True)


def _awaited(record: ReadOnlyObject) -> list[str]:
    """Whom an open run waits for, and the command that answers."""
    run_id, lines = shlex.quote(record["id"]), []
    for asked in record["approvals"]:
        step = f" --step {shlex.quote(asked['step'])}" * (len(record["approvals"]) > 1)
        defaults = {name: field.get("default", "…") for name, field in asked.get("fields", {}).items()}
        values = f" --values {shlex.quote(bounded(text(defaults), 300))}" * bool(defaults)
        lines.append(f"{asked['step']} waits for a decision: catchflow approve {run_id}{step}{values}")
    for awaited in record["events"]:
        step = f" --step {shlex.quote(awaited['step'])}" * (len(record["events"]) > 1)
        until = f" until {awaited['expires_at']}" if awaited["expires_at"] else ""
        command = f"catchflow send {run_id} {awaited['event']}{step} --data JSON"
        lines.append(f"{awaited['step']} waits for {awaited['event']}{until}: {command}")
    if retrying := record.get("retrying"):
        first, others = retrying[0], f" (and {len(retrying) - 1:,} more)" * (len(retrying) > 1)
        lines.append(
            f"{first['step']}{others} waits to retry until {first['due_at']}: catchflow retry-now {run_id}"
        )
    more = len(lines) - _SHOWN_WAITS
    return (
        [] if record["ended_at"] else lines[:_SHOWN_WAITS] + [f"And {more:,} more are waiting."] * (more > 0)
    )


def print_advice(advised: ReadOnlyObject, out: Print) -> None:
    for advice in advised.get("advice", ()):
        out(f"{advice['text']}: {advice['command']}")


def _standing(record: ReadOnlyObject) -> str | None:
    """How a run that has no advice stands, if there is anything to say."""
    if record["status"] == "paused":
        return f"To let it go on: temporal workflow unpause --workflow-id {shlex.quote(record['id'])}"
    if record["resumed_by"]:
        return f"Resumed as {record['resumed_by']}."
    if dismissal := record.get("dismissal"):
        return f"Dismissed by {dismissal['by']} at {dismissal['at']}: {dismissal['comment']}"
    if record["role"] == "workflow" and record["status"] == "failed":
        return NOT_RESUMED
    if record["role"] not in ("run", "detached") or record["dry_run"] or "dead_letters" in record["counts"]:
        return None
    if any(step.get("progress", {}).get("dead_letters") for step in record["steps"]):
        return "Its failed items are dead letters: catchflow dlq list"
    return _passed_over(record) if record["status"] == "completed_with_errors" else None


def _passed_over(record: ReadOnlyObject) -> str:
    """The errors that no step of the record shows."""
    found = [
        f"{step} ({code}{f', {times:,} times' * (times > 1)})"
        for key, times in record["counts"].items()
        if key.startswith("failed ")
        for step, code in [key.split(" ", 2)[1:]]
    ]
    if found:
        return f"It went on past errors in {', '.join(found[:_SHOWN_FAILURES])}{' and more' * (len(found) > _SHOWN_FAILURES)}."
    return f"It went on past errors in a subflow{' or before it was resumed' * bool(record['resumed_from'])}."
