"""Judges the output of an attempt by its step's `expect`, and works out a `cost` that depends on it."""

from contextlib import suppress
from dataclasses import dataclass

from catchflow.engine.calls.call import StepCall
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.expressions.functions import in_force
from catchflow.language.kinds import ACTIONS
from catchflow.language.masking.credentials import ALL_SECRET, mask, of_output
from catchflow.language.masking.redaction import REDACTED
from catchflow.language.models.checks import UNEXPECTED_ANSWER
from catchflow.language.models.guardrails import MAX_AMOUNT
from catchflow.language.plan import OUTPUT, CheckPlan
from catchflow.language.schemas import in_one_line, mismatches
from catchflow.language.values import Json, kind_of, text


@dataclass(frozen=True)
class Verdict:
    """Whether an output has failed its checks, and what the attempt has cost."""

    failure: StepError | None = None
    cost: float = 0


def judge(call: StepCall, output: Json, doing: str) -> Verdict:
    """Check an output and work out its cost, without ever raising.

    A failure with `outcome_unknown` is that of a write which may well have done its work.
    """
    with in_force(call.occasion):
        return _Judge(call, output, doing).verdict()


def cost_of_usage(call: StepCall, usage: dict[str, int] | None) -> float:
    """The cost of an attempt that failed and yet used something up. Its `output` has only `usage`."""
    if usage and call.judging:
        with in_force(call.occasion), suppress(StepError):
            return _Judge(call, {"usage": usage}, "").cost()
    return 0


class _Judge:
    def __init__(self, call: StepCall, output: Json, doing: str) -> None:
        assert call.judging
        self._call, self._judging, self._output = call, call.judging, output
        self._scope = call.judging.scope | {OUTPUT: output}
        self._answer = ACTIONS[call.kind].answer_in(output)
        self._answered = f"{doing} answered{f' {self._answer.status}' if self._answer.status else ''}"

    def verdict(self) -> Verdict:
        failure = next(filter(None, map(self._failure_of, self._judging.checks)), None)
        try:
            return Verdict(failure, self.cost())
        except StepError as error:
            # An answer that is refused often doesn't say what it cost.
            return Verdict(failure or self._unjudged("its `cost` is unknown", error))

    def cost(self) -> float:
        if not isinstance(written := self._call.cost, str):
            return 0
        cost = render(written, self._scope)
        if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost <= MAX_AMOUNT:
            message = f"`{written:.200}` is {kind_of(cost)}; wanted a number from 0 up."
            raise StepError("expression_error", message, type="data")
        return float(cost)

    def _failure_of(self, check: CheckPlan) -> StepError | None:
        try:
            if not (reason := self._mismatch(check)):
                return None
        except StepError as error:
            # To a read, an answer that lacks a field is as unexpected as any other.
            if self._call.is_write or error.error["code"] != "missing_value":
                return self._unjudged("its `expect` can't be checked", error)
            reason = f"not as expected. {error}"
        message = f"{self._answered}, but {reason}"
        with suppress(StepError):
            message = text(render(check.message, self._scope)) or message
        is_unclear = self._answer.is_unclear or (
            isinstance(self._output, dict) and "body_error" in self._output
        )
        if self._call.is_write and is_unclear:
            return self._error(StepError(check.code, message, type="partner", outcome_unknown=True))
        retryable = not self._call.is_write if check.retryable is None else check.retryable
        hint = "Compare the answer with the step's `expect`." if check.code == UNEXPECTED_ANSWER else None
        return self._error(
            StepError(check.code, message, type="partner", retryable=retryable, suggestion=hint)
        )

    def _mismatch(self, check: CheckPlan) -> str | None:
        value = render(check.value, self._scope)
        if check.json_schema is None:
            return None if value else f"`{text(check.value).strip():.200}` does not hold."
        findings = mismatches(value, check.json_schema, "value")
        listed = in_one_line(findings)
        return f"it does not fit the schema: {listed}." if findings else None

    def _unjudged(self, what: str, cause: StepError) -> StepError:
        message = f"{self._answered}, but {what}. {cause}"
        return self._error(StepError.of(cause.error, message=message, outcome_unknown=self._call.is_write))

    def _error(self, failure: StepError) -> StepError:
        """Add the answer to a failure, without the credentials that it would have had masked as an output."""
        call, answer, error = self._call, self._answer, failure.error
        is_secret = self._judging.is_secret or ALL_SECRET in call.credentials
        error["message"] = mask(error["message"], of_output(call.kind, self._output, is_secret, {}))
        error["status"], error["body"] = answer.status, REDACTED if is_secret else answer.body
        failure.retry_after = answer.retry_after
        return failure
