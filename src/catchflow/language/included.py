"""The included on-error flow: an ordinary flow, written from a `notify` list."""

from collections import Counter

from catchflow.language.models import Flow, Notifier
from catchflow.language.plan import INCLUDED_HANDLER
from catchflow.language.values import Object


def notifying_flow(notifiers: list[Notifier]) -> Flow:
    """Each notifier is a branch of its own, so that none waits for or stops another."""
    branches: dict[str, list[Object]] = {}
    counts: Counter[str] = Counter()
    for notifier in notifiers:
        kind = notifier.kind
        counts[kind] += 1
        name = f"notify_{kind}" + (f"_{counts[kind]}" if counts[kind] > 1 else "")
        step = {"id": name, "retry": "deliver", "timeout": 10, "on_error": "continue"}
        branches[name] = [step | notifier.written() | {kind: getattr(notifier, kind).as_notifier()}]
    errors = f"[{', '.join(f'{name}_error' for name in branches)}] | select"
    undelivered = {
        "code": "undelivered",
        "message": "{{ " + errors + " | map(attribute='message') | join(' ') }}",
        "suggestion": "Repair the notifier, then send the alert with `catchflow dlq replay`.",
    }
    return Flow.model_validate(
        {
            "name": INCLUDED_HANDLER,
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
