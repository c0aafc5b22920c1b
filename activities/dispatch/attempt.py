"""One attempt at a step: resolve its secrets, check its fields, perform it, redact what came back."""

import asyncio
import importlib
import os
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from pydantic import ValidationError

from catchflow.activities.connections.redacted_output import attempt_redactor, redact_logs
from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.dispatch.guards import AttemptGuards, Deferred
from catchflow.activities.dispatch.stalls import Deadline, StallClock
from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import INTERRUPTED, WORKER_LOST, Attempts, StepCall
from catchflow.engine.journal import Outcome
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError, internal_error, invalid_input, too_large
from catchflow.language.kinds import ACTIONS
from catchflow.language.loading.problems import explained
from catchflow.language.masking.credentials import indexes_of, mask, without_echoes
from catchflow.language.masking.redaction import Redactor
from catchflow.language.models.fields import RENDERED
from catchflow.language.values import Json, Object, size
from catchflow.telemetry.observer import EndedAttempt

_MODULES = {
    **{kind: f"{kind}.step" for kind in ("http", "amqp", "ftp")},
    "email": "messages.mail",
    "slack": "messages.slack",
    "discord": "messages.discord",
    **{kind: f"storage.{kind}" for kind in ("file", "attachment", "dataset")},
    **{kind: f"compute.{kind}" for kind in ("call", "script", "html")},
}


class Attempt(ConnectionResolver):
    """What a step kind's `perform(fields, attempt)` works with."""

    def __init__(self, call: StepCall, before: Attempts, resources: Resources) -> None:
        super().__init__(resources, f"The {call.kind} step")
        self.call = call
        self.number = len(before) + 1
        self.max_bytes = resources.facts.max_bytes
        # Set it just before a request leaves. From then on, a write that gets no answer is in doubt.
        self.sent = False
        # Set it once a write is known to be done. If reading the rest then fails, this is the output.
        self.accepted: Object | None = None
        # With tracing on, the header that ties a request to this attempt's span.
        self.traceparent: str | None = None
        self._before = before
        self._deadline = Deadline(resources.pool(StallClock), call.timeout(self.number))
        # For whoever carries it: whether a cancel is its run's doing, whether one came, and the size of its output.
        self.is_run_stopping = self.is_cut_off = False
        self.output_bytes = 0

    def progressed(self) -> None:
        """Call it as a transfer moves bytes. Unless its author set a timeout, it ends only when it stalls."""
        if self.call.is_timeout_idle:
            self._deadline.renew()

    def unanswered(self, code: str, what_happened: str) -> StepError:
        """A timeout or a lost connection."""
        return StepError(
            code,
            f"{self.doing} {what_happened}.",
            type="timeout" if code == "timeout" else "connection",
            retryable=True,
            outcome_unknown=self.sent and self.call.effect != "read",
        )

    async def run(self) -> Outcome:
        """Never raises: when it is cancelled, that too is an outcome."""
        redact_logs()
        # It is not reset: each attempt is a task of its own, and a thread that it leaves behind may still log.
        attempt_redactor.set(lambda: Redactor(*self._finders(), *indexes_of(self.call.credentials)))
        if not (observers := self.resources.observers):
            return await self._outcome()
        self.traceparent = observers.traceparent(self.call.run_id)
        outcome = await self._outcome()
        if outcome.deferred is None:
            error, delay = outcome.error, outcome.delay
            observers.attempt_ended(
                EndedAttempt(
                    self.call, self.number, self._started, time.time(), error, delay, self.traceparent
                )
            )
        return outcome

    async def _outcome(self) -> Outcome:
        call = self.call
        guards = AttemptGuards(call, self._before, self.resources) if call.guards else None
        self._started = time.time()
        try:
            output = await self._perform(guards)
        except Deferred as deferred:
            return Outcome(attempts=self._before, deferred=deferred.seconds)
        except (Exception, asyncio.CancelledError) as error:
            failure = self._explained(error)
            if self.accepted is None:
                outcome = call.failed(self._before, self._redacted(failure), self._started, time.time())
                return await guards.note(outcome) if guards else outcome
            output = self.redact(self.accepted | {"body_error": failure.error["message"]})
        outcome = call.succeeded(self._before, output, self._started, time.time())
        return await guards.note(outcome) if guards else outcome

    async def _perform(self, guards: AttemptGuards | None) -> Json:
        call = self.call
        perform = (self.resources.stand_in and self.resources.stand_in(self)) or _performer(call.kind)
        self.resources.project.settings.policy.check_step(call.kind, call.fields.get("connection"))
        self.resources.secrets.refresh()
        values = call.fields
        if call.late:
            values = values | self._resolved({name: values[name] for name in call.late}, call.scope)
        try:
            fields = ACTIONS[call.kind].model_validate(values, context=RENDERED)
        except ValidationError as error:
            # Messages quote the start of a value, and a cut secret can't be recognised.
            found = [
                f"{at[0]}: not valid" if at and at[0] in call.late else why for at, why in explained(error)
            ]
            raise invalid_input(f"{self.doing} can't run: {'; '.join(found)}.") from None
        if guards:
            name = values.get("connection")
            await guards.admit([values, name and self.connection(name).written()])
            self._started = time.time()
        async with self._deadline:
            output = await perform(fields, self)
        output = self.redact(output)
        self.output_bytes = size(output)
        if self.output_bytes > self.max_bytes:
            failure = too_large(f"{self.doing} ran, but its result", self.max_bytes)
            raise StepError.of(failure.error, outcome_unknown=call.effect != "read")
        return output

    def _explained(self, error: BaseException) -> StepError:
        if isinstance(error, StepError):
            return error
        if isinstance(error, TimeoutError):
            return self.unanswered(
                "timeout", f"got no answer within {spoken(self.call.timeout(self.number))}"
            )
        if isinstance(error, asyncio.CancelledError):
            self.is_cut_off = True
            if self.is_run_stopping:
                failure = self.unanswered(INTERRUPTED, "was cut short, because its run was being stopped")
                return StepError.of(failure.error, retryable=False, category="non_retryable")
            return self.unanswered(WORKER_LOST, "was cut short, because its worker was stopped")
        return StepError.of(
            internal_error(error).error, outcome_unknown=self.sent and self.call.effect != "read"
        )

    def _redacted(self, failure: StepError) -> StepError:
        error, fields = failure.error, ("message", "suggestion", "body", "stack_trace")
        error.update(zip(fields, self.redact.strictly([error[name] for name in fields]), strict=True))
        error["code"] = self.redact(error["code"])
        # The message goes straight to the log and to Temporal's UI.
        failure.error = without_echoes(error | {"message": mask(error["message"])}, self.call.credentials)
        return failure


@cache
def _performer(kind: str) -> Callable[[Any, Attempt], Awaitable[Json]]:
    """Imported on first use, so that a command pays only for the kinds that it runs."""
    return importlib.import_module(f"catchflow.activities.kinds.{_MODULES[kind]}").perform  # type: ignore[no-any-return]


def os_reason(error: OSError) -> str:
    """Such as "Connection refused", without the addresses and codes that libraries add."""
    is_system_code = type(error).__module__ == "builtins" and error.errno and error.errno > 0
    return os.strerror(error.errno or 0) if is_system_code else error.strerror or str(error)
