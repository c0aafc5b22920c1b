"""An alert in words, for mail and chat alike."""

import re
import shlex
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from catchflow.language.errors import invalid_input
from catchflow.language.values import Json, Object, bounded, text
from catchflow.language.wording import NOT_RESUMED

_HEADLINES = {
    "failed": "{flow} failed",
    "recovered": "{flow} has recovered",
    "completed_with_errors": "{flow} completed with errors",
    "stuck": "{flow} is stuck",
    "paused": "{flow} is paused",
    "approval": "{flow} is waiting for approval",
    "overdue": "{flow} is overdue",
    "firings_dropped": "{flow} did not start on schedule",
    "webhook_refused": "{flow} has refused webhook deliveries",
    "message_dead": "{flow} has set queue messages aside",
}
_MAX_FACT_BYTES = 1000
_MAX_RESPONSE_BYTES = 300
_MAX_LINK_LENGTH = 1000


@dataclass(frozen=True)
class Notice:
    """A message's title, body and link, as plain text.

    What matters most comes first, since a chat cuts off the end.
    """

    title: str = ""
    body: str = ""
    link: str | None = None


class _Alert(BaseModel):
    flow_run: Object
    submission: Object | None = None
    event: str | None = None
    test: bool = False
    digest: Object | None = None
    approval: Object | None = None
    overdue: Object | None = None
    dropped: Object | None = None
    note: Json = None


def notice(alert: Object | None, title: str | None, body: str | None, link: str | None = None) -> Notice:
    """Word a message: as its author has, and from the alert where they have not."""
    try:
        parsed = _Alert.model_validate(alert) if alert is not None else None
    except ValidationError:
        raise invalid_input("`alert` must be the input of an on-error flow, with its `flow_run`.") from None
    if parsed:
        title = "[TEST] " * parsed.test + (_title(parsed) if title is None else title)
        sample = "This is a test of the notifier. Nothing has failed.\n\n" * parsed.test
        body = sample + (_body(parsed) if body is None else body)
        link = link or text(parsed.flow_run.get("url"))
    if not (title or body):
        raise invalid_input("The message is empty.", "Give it some text, or an `alert`.")
    is_link = link and re.match(r"https?://\w", link, re.IGNORECASE) and len(link) <= _MAX_LINK_LENGTH
    return Notice(_one_line(title), body or "", quote(link or "", ":/?#@!$&+,;=%~") if is_link else None)


def _one_line(value: Json) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text(value)).split())


def _fact(value: Json, limit: int = _MAX_FACT_BYTES) -> str:
    """Put a value on one line, so that data can't pass for a line of ours."""
    return _one_line(bounded(text(value), limit))


def _error(alert: _Alert) -> dict[str, Any]:
    error = alert.flow_run.get("error")
    return error if isinstance(error, dict) else {}


def _title(alert: _Alert) -> str:
    flow, event, error = alert.flow_run.get("flow"), alert.event or "failed", _error(alert)
    if digest := alert.digest:
        times = "time" if digest.get("count") == 1 else "times"
        return f"{digest.get('flow') or flow} failed {digest.get('count')} more {times}: {digest.get('code')}"
    title = _HEADLINES.get(event, "{flow}: {event}").format(flow=flow, event=event)
    if event != "failed" or not error:
        return title
    return f"{title}{f' at {step}' if (step := error.get('step')) else ''}: {error.get('code')}"


def _body(alert: _Alert) -> str:
    run, error, approval, digest = alert.flow_run, _error(alert), alert.approval or {}, alert.digest or {}
    lead = [alert.note, approval.get("message"), error.get("message"), error.get("suggestion")]
    step = error.get("path") or error.get("step") or approval.get("step")
    facts = {
        "Flow": run.get("flow"),
        "Latest run" if digest else "Run": run.get("id"),
        "Step": f"{step} ({error['name']})" if error.get("name") else step,
        "Error": error and f"{error.get('code')} ({error.get('type')})",
        "Incident": digest.get("incident"),
        "Attempts": error.get("attempts") != 1 and error.get("attempts"),
        "Response": _fact(error.get("body"), _MAX_RESPONSE_BYTES),
        "Submission": (alert.submission or {}).get("id"),
        "Owner": run.get("owner"),
        "Started": run.get("started_at"),
        "Ended": run.get("ended_at"),
        "Expires": approval.get("expires_at"),
    }
    if alert.overdue or alert.dropped:
        # There is no run to tell of.
        facts = {name: facts[name] for name in ("Flow", "Owner")} | {
            "Since": (alert.dropped or {}).get("since")
        }
    paragraphs = [
        [_fact(line) for line in lead if line],
        _next_steps(alert),
        [f"{name}: {_fact(value)}" for name, value in facts.items() if value],
        [f"Handled in {_fact(s.get('path'))}: {_fact(s['error'].get('message'))}" for s in _handled(alert)],
        [f"Runs since {_fact(digest.get('since'))}:", *map(_fact, digest.get("run_ids", []))] * bool(digest),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _handled(alert: _Alert) -> list[Object]:
    steps = alert.flow_run.get("steps") if alert.event == "completed_with_errors" else None
    return [step for step in steps or [] if isinstance(step, dict) and isinstance(step.get("error"), dict)]


def _next_steps(alert: _Alert) -> list[str]:
    if alert.test:
        return []
    # People paste these into a shell.
    run, flow = (shlex.quote(_fact(alert.flow_run.get(key))) for key in ("id", "flow"))
    show = f"To see the run: catchflow show {run}"
    match alert.event or "failed":
        case "approval":
            return [f"To approve: catchflow approve {run}", f"To reject: catchflow reject {run}"]
        case "overdue" | "firings_dropped":
            return [
                f"To see its runs: catchflow runs --flow {flow}",
                "To see its schedules: catchflow schedules",
            ]
        case "message_dead":
            return [f"To see the dead letters: catchflow dlq list --flow-name {flow}"]
        case "webhook_refused":
            return []
        case "paused":
            return [f"To start its triggers again: catchflow unpause {flow}"]
        case "failed" | "digest" if alert.flow_run.get("role") == "workflow":
            return [show, NOT_RESUMED]
        case "failed" | "digest" if _may_need_correcting(alert.flow_run):
            return [f"To see the run, and how to go on: catchflow show {run}"]
        case "failed" | "digest":
            return [show, f"To go on from the failed step: catchflow resume {run}"]
    return [show]


def _may_need_correcting(run: Object) -> bool:
    """Whether a plain resume may fail the same way, or be refused.

    Only the run's journal can tell for sure.
    """
    error = run["error"] if isinstance(run.get("error"), dict) else {}
    is_from_data = error.get("type") == "data" or error.get("code") == "invalid_input"
    return bool(is_from_data or error.get("outcome_unknown") or run.get("cleanup_errors"))
