"""One attempt at a step: resolve its secrets, check its fields, perform it, redact and judge what came back."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pydantic import ValidationError

from catchflow.activities.connections.redacted_output import attempt_redactor, redact_logs
from catchflow.activities.connections.resolver import ConnectionResolver
from catchflow.activities.dispatch.guards import AttemptGuards, Deferred
from catchflow.activities.dispatch.stalls import Deadline, StallClock
from catchflow.activities.resources import Resources
from catchflow.engine.calls.call import INTERRUPTED, WORKER_LOST, Attempts, StepCall
from catchflow.engine.calls.judging import Verdict, cost_of_usage, judge
from catchflow.engine.journal import Outcome
from catchflow.language.durations import spoken
from catchflow.language.errors import StepError, internal_error, invalid_input, too_large
from catchflow.language.expressions.functions import in_force
from catchflow.language.kinds import ACTIONS
from catchflow.language.kinds.content import Reference
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import StepKind
from catchflow.language.loading.problems import explained
from catchflow.language.masking.credentials import indexes_of, mask, without_echoes
from catchflow.language.masking.redaction import Redactor
from catchflow.language.models.custom import CustomStep
from catchflow.language.models.fields import RENDERED
from catchflow.language.values import Json, Object, size
from catchflow.language.values.markup import Markup
from catchflow.storage.attachments import key_of
from catchflow.telemetry.observer import EndedAttempt

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_PASSED = Verdict()


class Attempt(ConnectionResolver):
    """Makes one attempt at a step, and is the `AttemptContext` that its kind works with."""

    def __init__(self, call: StepCall, before: Attempts, resources: Resources) -> None:
        super().__init__(resources, f"The {call.kind} step")
        self.call = call
        self.number = len(before) + 1
        self.run_id, self.path, self.effect = call.run_id, call.path, call.effect
        self.idempotency_key, self.fields_with_secrets = call.key_after(before), call.late
        self.timeout = call.timeout(self.number)
        self.max_bytes = resources.environment.max_bytes
        self.sent = False
        self.accepted: Object | None = None
        self.usage: dict[str, int] | None = None
        self.traceparent: str | None = None
        self._before = before
        self._paid = 0.0
        self._deadline = Deadline(resources.pool(StallClock), self.timeout)
        # For whoever carries it: whether a cancel is its run's doing, whether one came, and the size of its output.
        self.is_run_stopping = self.is_cut_off = False
        self.output_bytes = 0

    @property
    def is_in_on_error_flow(self) -> bool:
        flow = self.resources.project.flow(self.call.flow)
        return bool(flow and "on_error" in flow.roles)

    @property
    def custom_steps(self) -> Mapping[str, CustomStep]:
        return self.resources.project.custom_steps

    @property
    def store(self) -> "ObjectStore | None":
        return self.resources.cluster.store

    def store_key(self, stored: Reference) -> str:
        return key_of(self.resources.cluster, stored)

    def for_side_request(self) -> AttemptContext:
        return Attempt(replace(self.call, effect="read"), (), self.resources)

    async def delegate(self, kind: str, fields: Object) -> Json:
        # The kind that delegates may have put a secret into any of them.
        step = self._validated(kind, fields, fields if self.call.late else ())
        # What the other kind takes as done, the one that delegates may still find to have failed.
        accepted, self.accepted = self.accepted, None
        try:
            return await self._performed(step)
        except StepError as failure:
            if self.accepted is None:
                raise
            return self.accepted | {"body_error": failure.error["message"]}
        finally:
            self.accepted = accepted

    def progressed(self) -> None:
        if self.call.is_timeout_idle:
            self._deadline.renew()

    def unanswered(self, code: str, what_happened: str) -> StepError:
        return StepError(
            code,
            f"{self.doing} {what_happened}.",
            type="timeout" if code == "timeout" else "connection",
            retryable=True,
            outcome_unknown=self.sent and self.call.effect != "read",
        )

    async def run(self) -> Outcome:
        """Make the attempt. It never raises: when it is cancelled, that too is an outcome."""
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

    def let_go(self) -> None:
        """Drop the step's values. A pooled connection keeps the context that it was made in, and so the attempt."""
        self.call, self.accepted = replace(self.call, fields={}, scope={}), None

    async def _outcome(self) -> Outcome:
        call = self.call
        guards = AttemptGuards(call, self._before, self.resources) if call.guards else None
        self._started = time.time()
        try:
            # A connection's expressions belong to no step, and read the clock at each attempt.
            with in_force(None):
                output = await self._perform(guards)
        except Deferred as deferred:
            return Outcome(attempts=self._before, deferred=deferred.seconds)
        except (Exception, asyncio.CancelledError) as error:
            failure = self._explained(error)
            # Or it and this frame would hold each other, and the request with them.
            failure.__traceback__ = None
            if self.accepted is None:
                outcome = call.failed(self._before, self._redacted(failure), self._started, time.time())
                return await self._noted(outcome, guards, self._paid + cost_of_usage(call, self.usage))
            output = self.redact(self.accepted | {"body_error": failure.error["message"]})
        verdict = judge(call, output, self.doing) if call.judging else _PASSED
        if verdict.failure:
            outcome = call.refused(self._before, self._redacted(verdict.failure), self._started, time.time())
        else:
            outcome = call.succeeded(self._before, self._with_all_usage(output), self._started, time.time())
        return await self._noted(outcome, guards, self._paid + verdict.cost)

    def _with_all_usage(self, output: Json) -> Json:
        if self.usage is None or not isinstance(output, dict):
            return output
        total = Counter(self.usage)
        for made in self._before:
            total.update(made.get("usage", {}))
        return output | {"usage": dict(total)}

    async def _noted(self, outcome: Outcome, guards: AttemptGuards | None, cost: float) -> Outcome:
        if self.usage:
            outcome.attempts[-1]["usage"] = self.usage
        if cost:
            outcome.attempts[-1]["cost"] = cost
        return await guards.note(outcome) if guards else outcome

    async def _perform(self, guards: AttemptGuards | None) -> Json:
        call = self.call
        stand_in = self.resources.stand_in(self) if self.resources.stand_in and not call.reply else None
        if not call.reply:
            self.resources.project.settings.policy.check_step(call.kind, call.fields.get("connection"))
        self.resources.secrets.refresh()
        values = call.fields | {name: Markup(call.fields[name], own) for name, own in call.own_words.items()}
        if call.late:
            markup_fields = ACTIONS[call.kind].markup_fields if call.kind in ACTIONS else ()
            with in_force(call.occasion):
                values |= self._resolved(
                    {name: values[name] for name in call.late}, call.scope, markup_fields
                )
        fields = self._validated(call.kind, values, call.late)
        if keys := fields.credential_fields:
            self.hide(*(values[key] for key in keys if isinstance(values.get(key), str)))
        if guards:
            name = values.get("connection")
            await guards.admit([values, name and self.connection(name).written()])
            self._started = time.time()
        if call.reply:
            self._started = call.reply.started
        self._paid = call.cost_due(self._before)
        async with self._deadline:
            output = await (stand_in(fields, self) if stand_in else self._performed(fields))
        output = self.redact(output)
        self.output_bytes = size(output)
        if self.output_bytes > self.max_bytes:
            failure = too_large(f"{self.doing} ran, but its result", self.max_bytes)
            raise StepError.of(failure.error, outcome_unknown=call.effect != "read")
        return output

    def _validated(self, kind: str, values: Object, with_secrets: Collection[str]) -> StepKind:
        if kind not in ACTIONS:
            message, hint = f"The worker has no step kind {kind!r}.", "Install its package on every worker."
            raise StepError("unknown_step", message, type="validation", suggestion=hint)
        try:
            return ACTIONS[kind].model_validate(values, context=RENDERED)
        except ValidationError as error:
            # Messages quote the start of a value, and a cut secret can't be recognised.
            found = [
                f"{at[0]}: not valid" if at and at[0] in with_secrets else why for at, why in explained(error)
            ]
            raise invalid_input(f"{self.doing} can't run: {'; '.join(found)}.") from None

    async def _performed(self, step: StepKind) -> Json:
        self.sent |= not step.knows_if_sent
        return await step.perform(self)

    def _explained(self, error: BaseException) -> StepError:
        if isinstance(error, StepError):
            return error
        if isinstance(error, TimeoutError):
            return self.unanswered("timeout", f"got no answer within {spoken(self.timeout)}")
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
        error = failure.error
        error["message"], error["suggestion"], error["body"], error["stack_trace"] = self.redact.strictly(
            [error["message"], error["suggestion"], error["body"], error["stack_trace"]]
        )
        error["code"] = self.redact(error["code"])
        # The message goes straight to the log and to Temporal's UI.
        failure.error = without_echoes(error | {"message": mask(error["message"])}, self.call.credentials)
        return failure


def os_reason(error: OSError) -> str:
    """Such as "Connection refused", without the addresses and codes that libraries add."""
    is_system_code = type(error).__module__ == "builtins" and error.errno and error.errno > 0
    return os.strerror(error.errno or 0) if is_system_code else error.strerror or str(error)
