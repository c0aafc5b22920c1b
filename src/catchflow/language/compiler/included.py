"""The included on-error flow: an ordinary flow, written from a `notify` list."""

from collections import Counter

from catchflow.language.models.flows import Flow, Notifier
from catchflow.language.plan import INCLUDED_HANDLER
from catchflow.language.values import Object


def notifying_flow(notifiers: list[Notifier], name: str = INCLUDED_HANDLER) -> Flow:
    """Write the flow that sends an alert.

    Each notifier is a branch of its own, so that none waits for or stops another.
    """
    branches: dict[str, list[Object]] = {}
    counts: Counter[str] = Counter()
    for notifier in notifiers:
        kind = notifier.kind
        counts[kind] += 1
        branch = f"notify_{kind}" + (f"_{counts[kind]}" if counts[kind] > 1 else "")
        action = getattr(notifier, kind)
        step = {"id": branch, "retry": "deliver", "timeout": action.default_timeout, "on_error": "continue"}
        branches[branch] = [step | notifier.written() | {kind: action.as_notifier()}]
    errors = f"[{', '.join(f'{branch}_error' for branch in branches)}] | select"
    undelivered = {
        "code": "undelivered",
        "message": "{{ " + errors + " | map(attribute='message') | join(' ') }}",
        "suggestion": "Repair the notifier, then send the alert with `catchflow dlq replay`.",
    }
    return Flow.model_validate(
        {
            "name": name,
            "roles": ["on_error", "read_only"],
            "steps": [
                {"id": "notify", "parallel": branches},
                {
                    "id": "check",
                    "if": "{{ " + errors + " is not empty }}",
                    "then": [{"id": "alert", "fail": undelivered}],
                },
            ],
            "output": None,
        }
    )
