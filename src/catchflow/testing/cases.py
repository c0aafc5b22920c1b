"""Test cases as authors write them, in `*.test.yaml` or in Python."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, WithJsonSchema, model_validator

from catchflow.language.errors import ErrorType
from catchflow.language.expressions.filters.times import iso_time
from catchflow.language.models.fields import Duration, Model, Name, OneOrMany, OrText, Text
from catchflow.language.values import Json, Object, json_of

# From Python, a value may be a model, a date or a Decimal.
Value = Annotated[Json, BeforeValidator(json_of)]


class MockedError(Model):
    """The error that a mock answers with. `timeout` and `connection_failed` need no more than their code."""

    code: str
    type: ErrorType = "raised"
    message: str = "A mocked failure."
    retryable: bool = False


class Answer(Model):
    """What one attempt of a step meets.

    The step's `accept` and `expect` apply to an HTTP response, as does `as` to a body that is text. Its
    headers give `links` and `cookies`.
    """

    status: Annotated[StrictInt, Field(ge=100, le=599)] = 200
    headers: dict[str, Text] = {}
    body: Value = None
    output: Value = None
    error: Annotated[MockedError, OrText("code")] | None = None
    decision: Literal["approve", "reject"] | None = None
    by: str = "test"
    comment: str | None = None
    values: Object | None = Field(
        None, description="For an approval's `fields`. It implies `decision: approve`."
    )
    real: bool = Field(False, description="Really run the step.")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (
            len(self.given("output", "error", "decision", "real"))
            + bool(self.given("status", "headers", "body"))
            + (self.values is not None and not self.decision)
            > 1
        ):
            raise ValueError("an answer is an HTTP response, or one of output, error, decision and real")
        return self


def _shorthand(value: Any) -> Any:
    words: Object = {
        "real": {"real": True},
        "approve": {"decision": "approve"},
        "reject": {"decision": "reject"},
    }
    if isinstance(value, str):
        return words.get(value, {"error": value})
    return {"status": value} if isinstance(value, int) else value


Answers = Annotated[OneOrMany[Annotated[Answer, BeforeValidator(_shorthand)]], Field(min_length=1)]


def _moment(value: Any) -> float:
    moment = value if isinstance(value, datetime) else iso_time(value)
    if not (moment and moment.tzinfo and moment.timestamp() > 0):
        raise ValueError(f"wanted a time after 1970 such as 2026-03-01T09:30:00Z; found {value!r:.60}")
    return moment.timestamp()


Moment = Annotated[float, BeforeValidator(_moment), WithJsonSchema({"type": "string", "format": "date-time"})]


class Expectation(Model):
    """What a case must lead to. Mappings need only name the fields that matter; `output` must be equal."""

    status: Literal["completed", "completed_with_errors", "failed", "cancelled"] | None = None
    output: Value = None
    error: Object | None = None
    steps: dict[str, Object] = {}
    calls: dict[str, Json] = Field(
        {}, description="For a step: how many attempts it made, or their requests."
    )
    waits: list[Duration] | None = None
    alerts: Json = Field(None, description="How many, or a list of them.")
    variables: Object = Field({}, description="Their values at the end. Null for one that is not set.")


class Case(Model):
    """One run of a flow: its input, its mocks and what is expected of it."""

    name: Text = "the case"
    input: Json = None
    submission: Object | None = None
    now: Moment | None = Field(
        None,
        description="When the run starts, for `now()` and `run.started_at`. Only its waits move the clock, and "
        "they count towards a variable's `ttl`.",
    )
    variables: Object = Field({}, description="The values of variables when the run starts.")
    mocks: dict[str, Answers] = Field(
        {}, description="By step id, `id[N]` for one item, or path. The last repeats."
    )
    expect: Expectation = Field(default_factory=Expectation)


class CaseFile(Model):
    """A `*.test.yaml` file: the cases of one flow."""

    flow: Name | None = Field(None, description="By default, the flow in the file of the same name.")
    cases: Annotated[list[Case], Field(min_length=1)]
