"""Prometheus counters and histograms of what this process has done.

Runs include subflows, on-error runs and terminated runs, but not dry runs. Only steps that do I/O have step
metrics. Temporal's replay counts nothing. An attempt counts when it is really made, so a read that is
repeated after a crash counts twice, and an attempt whose worker was killed doesn't count. A run's end
counts twice only if one worker reached it without recording it, and another reached it again.
"""

from collections.abc import Iterable
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from catchflow.language.kinds import LISTENERS
from catchflow.language.kinds.keys import NOTIFIERS
from catchflow.language.models.flows import Flow
from catchflow.language.plan import APPROVAL_NOTICE, INCLUDED_HANDLER, OWNER_MAIL
from catchflow.telemetry.observer import EndedAttempt, EndedRun

MAX_CODES = 100
MAX_SERIES = 2000
OTHER = "other"
_MAX_CODE_LENGTH = 64
_NOTIFYING_FLOWS = (INCLUDED_HANDLER, OWNER_MAIL, APPROVAL_NOTICE)
_STATUSES = ("completed", "completed_with_errors", "failed", "cancelled")
_TRIGGER_RESULTS = {
    "webhook": ("accepted", "ignored", "bad_input", "bad_signature", "unavailable"),
    **dict.fromkeys(LISTENERS, ("accepted", "ignored", "bad_input", "unavailable")),
    "schedule": ("unavailable",),
}
_ATTEMPT_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)
_RUN_BUCKETS = (0.1, 0.5, 2.5, 10, 60, 300, 1800, 10_800, 86_400)

M = TypeVar("M", Counter, Histogram)


class _Bounded(Generic[M]):
    """A metric with a limit on its number of series.

    Past the limit, new combinations of labels share one series.
    """

    def __init__(self, metric: M) -> None:
        self._metric: M = metric
        self._series: dict[tuple[str, ...], M] = {}

    def of(self, *labels: str) -> M:
        if labels not in self._series:
            labels = labels if len(self._series) < MAX_SERIES else (OTHER,) * len(labels)
            self._series[labels] = self._metric.labels(*labels)
        return self._series[labels]


class Metrics:
    """An observer that counts runs, attempts, notifications and triggers for Prometheus."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._codes: set[str] = set()

        def counter(name: str, meaning: str, *labels: str) -> _Bounded[Counter]:
            return _Bounded(Counter(f"catchflow_{name}", meaning, labels, registry=registry))

        def seconds(name: str, meaning: str, buckets: Iterable[float], *labels: str) -> _Bounded[Histogram]:
            name = f"catchflow_{name}_duration_seconds"
            return _Bounded(Histogram(name, meaning, labels, registry=registry, buckets=list(buckets)))

        self._runs = counter(
            "runs", "Runs that have ended, with subflows and on-error runs but no dry runs.", "flow", "status"
        )
        self._run_errors = counter("run_errors", "Failed runs, by their error.", "flow", "type", "code")
        self._run_seconds = seconds(
            "run", "From a run's start to its end, waits included.", _RUN_BUCKETS, "flow"
        )
        self._attempt_seconds = seconds(
            "step", "One attempt of a step that does I/O.", _ATTEMPT_BUCKETS, "flow", "step", "kind"
        )
        self._step_errors = counter(
            "step_errors",
            "Failed attempts, including those that were then retried or handled.",
            "flow",
            "step",
            "type",
            "code",
        )
        self._retries = counter(
            "step_retries", "Attempts after the first: succeeded or failed.", "flow", "step", "result"
        )
        self._notifications = counter(
            "notifications",
            "Attempts of notifiers, owner mails and approval notices: delivered, retrying or undelivered.",
            "notifier",
            "result",
        )
        self._triggers = counter(
            "triggers",
            "Deliveries and messages: accepted (repeats too), ignored by `if`, bad_input or bad_signature. "
            "unavailable is a 503, a held delivery, or a failure to consume a queue or to set up a schedule.",
            "flow",
            "trigger",
            "result",
        )
        for notifier in NOTIFIERS:
            for result in ("delivered", "retrying", "undelivered"):
                self._notifications.of(notifier, result)

    def expect(self, flows: Iterable[str]) -> None:
        """Create the flows' series at zero.

        Prometheus sees no increase in a series that begins at 1, so would miss a flow's first failure.
        """
        for flow in flows:
            for status in _STATUSES:
                self._runs.of(flow, status)

    def expect_triggers(self, flows: Iterable[Flow]) -> None:
        """Create the series of the flows' triggers at zero."""
        for flow in flows:
            for kind in {"schedule" if trigger.is_schedule else trigger.kind for trigger in flow.triggers}:
                for result in _TRIGGER_RESULTS[kind]:
                    self._triggers.of(flow.name, kind, result)

    def triggered(self, flow: str, trigger: str, result: str) -> None:
        self._triggers.of(flow, trigger, result).inc()

    def attempt_ended(self, attempt: EndedAttempt) -> None:
        call, error = attempt.call, attempt.error
        self._attempt_seconds.of(call.flow, call.step, call.kind).observe(attempt.ended - attempt.started)
        if error:
            self._step_errors.of(call.flow, call.step, error["type"], self._code(error["code"])).inc()
        if attempt.number > 1:
            self._retries.of(call.flow, call.step, "failed" if error else "succeeded").inc()
        if call.flow in _NOTIFYING_FLOWS:
            result = "delivered" if not error else "undelivered" if attempt.retry_in is None else "retrying"
            self._notifications.of(call.kind, result).inc()

    def run_ended(self, run: EndedRun) -> None:
        # Any client can start a run under any name.
        flow = "unknown" if run.error and run.error["code"] == "unknown_flow" else run.flow
        self._runs.of(flow, run.status).inc()
        self._run_seconds.of(flow).observe(run.ended - run.started)
        if run.error:
            self._run_errors.of(flow, run.error["type"], self._code(run.error["code"])).inc()

    def _code(self, code: str) -> str:
        """An error's code as a label, or `other` once there are too many.

        A `fail` step or a custom step can make its code from data.
        """
        if len(self._codes) < MAX_CODES and len(code) <= _MAX_CODE_LENGTH:
            self._codes.add(code)
        return code if code in self._codes else OTHER
