"""The settings of a `repeat` step."""

from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from catchflow.language.models.fields import Duration, Model, OneOrMany, Templated
from catchflow.language.values import Json


class Repeat(Model):
    """Runs its steps in rounds, which see `state` and `index`.

    A step whose id is `state` keeps that name. Temporal sets no limit on rounds: every 500, the results go
    to the object store and the rounds leave the run's journal. They return to memory only if `results` is
    read. Rounds stay in the journal from the first that has something to compensate, and if there is no
    store and `results` is read.

    A resume goes on in the round that failed. If rounds were compensated, it goes through them again from
    the first that has a compensation, and reuses the rest. A `repeat` that only reads, about a step that
    was compensated, starts over. So does one that `--step` names, unless a rule had passed over its
    failure. `--step` can't name a step inside a finished `repeat`, since each round built on the one
    before.

    Without a store, only the latest results are kept unless `results` is read.
    """

    state: Json = Field(None, description="The state of the first round.")
    next: Json = Field(
        None,
        description="The whole state of the next round. `until`, `every` and `output` still see that of their "
        "own.",
    )
    until: Templated[StrictBool] | None = Field(
        None, description="Checked after each round, whose steps it sees."
    )
    while_: Templated[StrictBool] | None = Field(
        None, alias="while", description="Checked before each round."
    )
    every: Templated[Annotated[OneOrMany[Templated[Duration]], Field(min_length=1)]] | None = Field(
        None,
        description="The wait between rounds. A list gives one per round, and its last one repeats. An expression "
        "sees the round's steps.",
    )
    max: Templated[Annotated[StrictInt, Field(ge=1)]] = Field(
        10_000,
        description="Wanting more rounds than this fails with `repeat_limit`. Raise it and resume to go on.",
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
