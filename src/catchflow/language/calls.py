"""One step's request to an activity, and the outcome of each attempt at it."""

import re

from pydantic import BaseModel, Field

from catchflow.language.credentials import Credentials, going_with, known_to
from catchflow.language.durations import timestamp
from catchflow.language.errors import StepError, trimmed
from catchflow.language.expressions import Scope, pruned, render_fields, uses_of
from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.action import Effect
from catchflow.language.plan import Guards, Node
from catchflow.language.redaction import REDACTED
from catchflow.language.retries import Policy
from catchflow.language.values import Json, Object, bounded, digest

# `attempts`, with either `output`, or `error` and the `delay` before the next attempt (null after the last).
# A last failure may come with a `cached` output. With `deferred` seconds, a rate limit put the attempt off.
Outcome = Object

_USERINFO = re.compile(r"(?<=://)[^/?#]*@")
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|token|secret|api-?key", re.IGNORECASE)
_ATTEMPT_FIELDS = ("type", "code", "status", "outcome_unknown")


class StepCall(BaseModel):
    run_id: str
    # The top-level run, for steps with a cost.
    root: str = ""
    flow: str
    # The key of the step in its flow's plan, and its place in this run.
    step: str
    path: str
    kind: str
    # The step's fields with their values. Those named in `late` use secrets, and are templates over `scope`.
    fields: Object
    late: list[str] = []
    scope: Object = {}
    # What its run has come by, and its errors and logs must not echo.
    credentials: Credentials = Field(default_factory=dict)
    effect: Effect
    # The idempotency key of a write.
    key: str
    timeouts: list[float]
    is_timeout_idle: bool = False
    retry: Policy
    guards: Guards | None = None
    # Attempts that were made before this activity was scheduled.
    attempts: list[Object] = Field(default_factory=list)
    # In a flow test, the seconds skipped so far. The workflow then makes the retries, to skip their delays.
    skipped: float | None = None

    @classmethod
    def of(cls, node: Node, scope: Scope, run_id: str, flow: str, path: str, salt: str) -> "StepCall":
        """Evaluate the step's fields, but for those that use secrets. Raises StepError."""
        assert node.effect and node.retry
        fields, kept = node.body, {}
        if late := {name: fields[name] for name in node.late}:
            fields = {name: value for name, value in fields.items() if name not in late}
            kept = pruned(scope, uses_of(late))
        fields = render_fields(fields, scope) | late
        return cls(
            run_id=run_id,
            flow=flow,
            step=node.key,
            path=path,
            kind=node.kind,
            fields=fields,
            late=node.late,
            scope=kept,
            credentials=going_with([fields, kept], known_to(scope)),
            effect=node.effect,
            key="" if node.effect == "read" else digest(salt, fields, kept),
            timeouts=node.timeouts,
            is_timeout_idle=node.is_timeout_idle,
            retry=node.retry,
            guards=node.guards,
        )

    def timeout(self, attempt: int) -> float:
        return self.timeouts[min(attempt, len(self.timeouts)) - 1]

    def succeeded(self, before: list[Object], output: Json, started: float, ended: float) -> Outcome:
        return {"output": output, "attempts": [*before, self._attempt(before, started, ended)]}

    def failed(self, before: list[Object], failure: StepError, started: float, ended: float) -> Outcome:
        error = trimmed(failure.error)
        brief = {field: error[field] for field in _ATTEMPT_FIELDS} | {
            "message": bounded(error["message"], 300)
        }
        last = self._attempt(before, started, ended) | {"error": brief}
        attempts = [*before, last]
        last["retry_in"] = delay = self.retry.next_delay(
            attempts,
            error,
            repeatable=self.effect != "write",
            retry_after=failure.retry_after,
            seed=self.run_id + self.path,
        )
        # An attempt that went unanswered stays in doubt, whatever the later ones met.
        unknown = any(attempt["error"]["outcome_unknown"] for attempt in attempts)
        error |= {"attempts": len(attempts), "timestamp": last["ended_at"], "outcome_unknown": unknown}
        if unknown and delay is None:
            error["suggestion"] = "The write may have gone through. Check the other system before you resume."
        return {"error": error, "attempts": attempts, "delay": delay}

    def lost(self, before: list[Object], now: float) -> Outcome:
        """The outcome of an attempt whose worker was never heard from."""
        failure = StepError(
            "worker_lost",
            f"The worker stopped during this {self.kind} step.",
            type="connection",
            retryable=True,
            outcome_unknown=self.effect != "read",
        )
        return self.failed(before, failure, now, now)

    def _attempt(self, before: list[Object], started: float, ended: float) -> Object:
        ahead = self.skipped or 0
        return {
            "attempt": len(before) + 1,
            "started_at": timestamp(started + ahead),
            "ended_at": timestamp(ended + ahead),
            "error": None,
        }


class Ahead(BaseModel):
    """The reads that follow a read, for the same local activity to go on with."""

    prefix: str
    # The id of the read before them, and what they use of the scope.
    after: str
    scope: Object
    steps: list[Node]
    is_after_secret: bool = False


def without_userinfo(url: str) -> str:
    return _USERINFO.sub("", url, count=1)


def masked(kind: str, fields: Json) -> Json:
    """A step's fields for records and alerts, without credentials that the author wrote out in full."""
    if kind not in ACTIONS or not isinstance(fields, dict):
        return fields
    shown = dict(fields)
    if isinstance(fields.get("url"), str):
        # A chat's webhook URL is its credential.
        shown["url"] = REDACTED if kind in ("slack", "discord") else without_userinfo(fields["url"])
    if isinstance(headers := fields.get("headers"), dict):
        shown["headers"] = {k: REDACTED if _CREDENTIAL_HEADER.search(k) else v for k, v in headers.items()}
    if "signing_secret" in fields:
        shown["signing_secret"] = REDACTED
    return shown
