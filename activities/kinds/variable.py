"""The `variable` step: values that outlive a run."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from catchflow.language.errors import StepError
from catchflow.language.expressions import uses_secrets
from catchflow.language.kinds.context import AttemptContext
from catchflow.language.kinds.contract import Effect, LoadContext, Mistake, StepKind
from catchflow.language.masking.credentials import is_credential_name
from catchflow.language.models.fields import Templated, Text, Timeout
from catchflow.language.values import Json, Object
from catchflow.language.variables import checked_name

VariableName = Templated[Annotated[Text, AfterValidator(checked_name)]]
_OPERATIONS = ("get", "set", "delete")
# Half of the default timeout.
_PATIENCE_SECONDS = 5.0
_ASK_AGAIN_SECONDS = 1.0


class Variable(StepKind):
    """Gets, sets or deletes a value that outlives the run.

    `get` and `set` give the value, and `delete` whether it was set. A name has up to 200 characters on one
    line, with a letter or a digit. While Temporal is slow or away the step waits, and `defaults.timeout`
    doesn't apply.
    """

    # A flow test has variables of its own.
    is_pure = True
    # That is meant for other systems, and a slow Temporal must not fail a run.
    follows_defaults_timeout = False

    get: VariableName | None = None
    default: Json = Field(None, description="The output if it is not set. Without one, that is an error.")
    set: VariableName | None = None
    value: Json = None
    ttl: Templated[Timeout] | None = Field(None, description="After this long, it is no longer set.")
    delete: VariableName | None = None

    @model_validator(mode="after")
    def _one_operation(self) -> Self:
        self.exactly_one(*_OPERATIONS)
        self.only_with("get", "default")
        self.only_with("set", "value", "ttl")
        if self.set and not self.given("value"):
            raise ValueError("`set` needs `value`")
        return self

    @property
    def _name(self) -> str:
        return self.get or self.set or self.delete or ""

    def effect(self, project: LoadContext) -> Effect:
        return "read" if self.get else "idempotent"

    def mistakes(self, project: LoadContext) -> Iterable[Mistake]:
        for key, written in self.written().items():
            if uses_secrets(written):
                yield (key,), "a variable can't hold a secret. Use `secrets` in the step that needs it"

    def has_secret_output(self) -> bool:
        return not self.delete and is_credential_name(self._name)

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return next((f"{key} {written[key]}" for key in _OPERATIONS if key in written), "")

    async def perform(self, attempt: AttemptContext) -> Json:
        """A Temporal that is slow or away only delays the step."""
        from catchflow.activities.dispatch.limits import Deferred
        from catchflow.temporal.shared_state import is_refusal

        verb = "Getting" if self.get else "Setting" if self.set else "Deleting"
        attempt.doing = f"{verb} the variable {self._name!r}"
        work = asyncio.create_task(self._operate(attempt))
        try:
            while not (await asyncio.wait([work], timeout=_PATIENCE_SECONDS))[0]:
                # A change may be on its way, so it is waited for. A read can give up its activity.
                if self.get:
                    raise Deferred(_ASK_AGAIN_SECONDS)
                attempt.progressed()
            return work.result()
        except ConnectionError as error:
            if not is_refusal(error):
                raise Deferred(_ASK_AGAIN_SECONDS) from None
            message = f"{attempt.doing} was refused by Temporal: {error}"
            raise StepError("connection_failed", message, type="connection", retryable=True) from None
        finally:
            work.cancel()

    async def _operate(self, attempt: AttemptContext) -> Json:
        variables, name, key = attempt.variables, self._name, attempt.idempotency_key
        if self.set:
            await variables.set(name, self.value, by=attempt.run_id, key=key, ttl=self.ttl)
            return self.value
        if self.delete:
            return await variables.delete(name, key=key)
        try:
            return await variables.get(name)
        except KeyError:
            if self.given("default"):
                return self.default
        raise StepError(
            "not_found",
            f"The variable {name!r} is not set.",
            type="partner",
            suggestion="Give the step a `default`, which may be null, or use `catchflow variables set`.",
        )
