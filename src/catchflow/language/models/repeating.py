"""The settings of a `repeat` step."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from catchflow.language.models.fields import Duration, Model, OneOrMany, Templated
from catchflow.language.values import Json


class Repeat(Model):
    """Runs its steps in rounds, which see `state` and `index`."""

    state: Json = Field(None, description="The state of the first round.")
    next: Json = Field(None, description="The state of the next round.")
    until: Templated[StrictBool] | None = Field(None, description="Checked after each round.")
    while_: Templated[StrictBool] | None = Field(
        None, alias="while", description="Checked before each round."
    )
    every: Templated[Annotated[OneOrMany[Templated[Duration]], Field(min_length=1)]] | None = Field(
        None, description="The wait between rounds. A list gives one per round, and its last one repeats."
    )
    max: Templated[Annotated[StrictInt, Field(ge=1)]] = Field(
        10_000, description="Wanting more rounds than this fails with `repeat_limit`."
    )

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if self.until is None and self.while_ is None:
            raise ValueError(
                "`repeat` needs a condition: `until`, checked after each round, or `while`, before it"
            )
        if len(self.given("until", "while")) > 1:
            raise ValueError("give either until or while")
        return self
