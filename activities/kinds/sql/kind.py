"""The `sql` step."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Field, WithJsonSchema, model_validator

from catchflow.activities.kinds.sql.statements import Statement, parsed
from catchflow.kinds import (
    AttemptContext,
    Effect,
    Json,
    LoadContext,
    Mistake,
    Name,
    Object,
    StepKind,
    Templated,
    is_template,
    nearest,
)


def _statement(text: str) -> str:
    if is_template(text):
        raise ValueError(
            "a statement can't hold `{{` or `{%`, since data would become SQL; "
            "write :name in it, and pass the value under `with`"
        )
    parsed(text)
    return text


def _query(text: str) -> str:
    if not (statement := parsed(text)).may_be_query:
        raise ValueError(f"`query` only reads; for `{statement.verb:.20}`, use `execute`")
    return text


def _values(values: Json) -> Json:
    """Check the shape only. As a type, pydantic would copy each row of a long list."""
    if not set(map(type, values if isinstance(values, list) else [values])) <= {dict}:
        raise ValueError("wanted a mapping of parameters to values, or a list of such mappings")
    return values


Text = Annotated[str, Field(max_length=100_000), AfterValidator(_statement)]
Values = Annotated[
    Json, AfterValidator(_values), WithJsonSchema({"type": ["object", "array"], "items": {"type": "object"}})
]


class Sql(StepKind):
    """One statement, in one transaction, on PostgreSQL or SQLite."""

    schemes = ("postgresql", "postgres", "sqlite")
    error_codes = ("constraint_violation", "deadlock", "locked")
    content_field = "rows"
    knows_if_sent = True

    connection: Name
    query: Annotated[Text, AfterValidator(_query)] | None = Field(
        None, description="A statement that only reads. The output is {rows}."
    )
    execute: Text | None = Field(None, description="A statement that writes. The output is {count}.")
    with_: Templated[Values] = Field(
        {}, alias="with", description="The value of each :name. With a list, `execute` runs for each entry."
    )

    @model_validator(mode="after")
    def _one_statement(self) -> Self:
        self.exactly_one("query", "execute")
        if self.query and isinstance(self.with_, list):
            raise ValueError("a list under `with` goes with `execute`; `query` takes one mapping")
        return self

    @property
    def statement(self) -> Statement:
        return parsed(self.query or self.execute or "")

    def effect(self, project: LoadContext) -> Effect:
        return "read" if self.query else "write"

    def mistakes(self, project: LoadContext) -> Iterator[Mistake]:
        if isinstance(self.with_, dict) and not any(map(is_template, self.with_)):
            for name in self.statement.names:
                if name not in self.with_:
                    hint = nearest(name, self.with_.keys() - set(self.statement.names))
                    yield ("query" if self.query else "execute",), f"`with` has no value for :{name}{hint}"

    @classmethod
    def diagram_label(cls, written: Object) -> str:
        return parsed(written.get("query") or written["execute"]).verb

    async def perform(self, attempt: AttemptContext) -> Json:
        from catchflow.activities.kinds.sql.step import perform

        return await perform(self, attempt)
