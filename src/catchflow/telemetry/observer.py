"""What a worker tells its observers: the end of each attempt, and of each run."""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from cachetools import FIFOCache
from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from catchflow.engine.calls.call import StepCall
from catchflow.language.errors import Error

_REMEMBERED_RUNS = 10_000
_log = logging.getLogger(__name__)
_observers: ContextVar["Observers | None"] = ContextVar("observers", default=None)


@dataclass(frozen=True, slots=True)
class EndedAttempt:
    """An attempt of a step, as observers are told of it."""

    call: StepCall
    number: int
    started: float
    ended: float
    # Redacted already.
    error: Error | None
    # Seconds until the next attempt, if there is one.
    retry_in: float | None
    # What its requests carried in the header of that name.
    traceparent: str | None


@dataclass(frozen=True, slots=True)
class EndedRun:
    """A run, as observers are told of it."""

    id: str
    flow: str
    status: str
    role: str
    # The run that started it, or that it resumes.
    parent: str | None
    started: float
    ended: float
    error: Error | None


class Observer(Protocol):
    """Anything that is told of the end of each attempt and each run."""

    def attempt_ended(self, attempt: EndedAttempt) -> None: ...

    def run_ended(self, run: EndedRun) -> None: ...


class Observers(Interceptor):
    """Tells all of a worker's observers, and keeps their errors from the run.

    As a worker's interceptor it reaches that worker's workflows, and never those of a replayer.
    """

    def __init__(
        self, observers: Sequence[Observer], traceparent: Callable[[str], str | None] = lambda run_id: None
    ) -> None:
        self._all, self.traceparent = observers, traceparent
        self._reported: FIFOCache[str, None] = FIFOCache(_REMEMBERED_RUNS)

    def attempt_ended(self, attempt: EndedAttempt) -> None:
        self._tell(lambda observer: observer.attempt_ended(attempt))

    def run_ended(self, execution_id: str, run: EndedRun) -> None:
        # A workflow task that Temporal did not accept is done again, and that is no replay.
        if execution_id in self._reported:
            return
        self._reported[execution_id] = None
        self._tell(lambda observer: observer.run_ended(run))

    def _tell(self, tell: Callable[[Observer], None]) -> None:
        for observer in self._all:
            try:
                tell(observer)
            except Exception:  # It must not cost a step its result, or a run its alert.
                _log.exception("Telemetry failed.", extra={"event": "telemetry_failed"})

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        observers = self

        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                _observers.set(observers)
                return await super().execute_workflow(input)

        return Inbound


def workflow_observers() -> Observers | None:
    """In a workflow: whom to tell. Nobody during a replay, when all has been told before."""
    observers = _observers.get()
    return None if not observers or workflow.unsafe.is_replaying() else observers
