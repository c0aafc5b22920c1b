"""A step's `expect`, as authors write it."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from catchflow.language.expressions import is_template
from catchflow.language.models.fields import Model, OneOrMany, OrText, Templated, Text
from catchflow.language.models.objects import Schema
from catchflow.language.values import Json

UNEXPECTED_ANSWER = "unexpected_answer"


class Check(Model):
    """What must be true of an attempt's `output`. If it is not, the attempt has failed."""

    that: Templated[StrictBool] | None = Field(
        None,
        description="An expression that must be true. A read whose answer lacks a field that it needs fails the "
        "check, and a write is then in doubt.",
    )
    value: Json = Field("{{ output }}", description="What must fit `schema`.")
    schema_: Schema | None = Field(None, alias="schema")
    code: Annotated[Text, Field(min_length=1, max_length=200)] = Field(
        UNEXPECTED_ANSWER,
        description="The error's code. Its type is `partner`, and it has the answer's status and body.",
    )
    message: Text | None = None
    retryable: StrictBool | None = Field(None, description="By default for reads, and not for writes.")

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if (self.that is None) == (self.schema_ is None) or len(self.given("that", "value")) > 1:
            raise ValueError("a check has either `that`, or `value` and `schema`")
        if is_template(self.code):
            raise ValueError("a check's `code` is no expression; give each code a check of its own")
        return self


Checks = OneOrMany[Annotated[Check, OrText("that")]]
