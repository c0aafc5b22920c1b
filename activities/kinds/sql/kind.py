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
    """Runs one statement on PostgreSQL or SQLite, and gives `{rows}` or `{count}`.

    `begin`, `commit`, `copy`, `attach` and `vacuum` are refused. The default timeout starts anew after
    every 2,000 rows.

    On PostgreSQL, decimals keep every digit. Times and intervals go in as text, and come back as ISO 8601
    to the microsecond, in the database's zone. A list is an array where the statement wants one, as in `id
    = any(:ids)`, and otherwise JSON. Bytes come back in base64; write them with `decode(:data, 'base64')`.
    Other types, NaN and infinities come back as text. Where PostgreSQL can't tell a parameter's type, cast
    it: `:since::date is null`.

    On SQLite, decimals are floats. One that a float would round is bound as text, which only a `text`
    column keeps exact. Times are text, lists and mappings JSON text, and bytes come back in base64.

    These errors are retried: `deadlock`, also for a serialization failure; `locked`, after PostgreSQL's
    `lock_timeout` or 5 s of a busy SQLite file; `server_error`, for a standby or a shortage; and no answer
    before the commit. `constraint_violation` and `bad_request` are not. The error's `body` has the
    database's `code`, and from PostgreSQL the `table`, `column`, `constraint` and `detail`.

    A worker has up to 10 transactions on a connection, and one writer on a SQLite file. Waiting for a turn
    doesn't use up the default timeout. PostgreSQL connections stay open for a minute, and no setting or
    temporary table carries over to the next step.
    """

    schemes = ("postgresql", "postgres", "sqlite")
    error_codes = ("constraint_violation", "deadlock", "locked")
    content_field = "rows"
    knows_if_sent = True

    connection: Name = Field(
        description="Its URL is postgresql://user:password@host:5432/name, with libpq's parameters except "
        "`hostaddr` and `service`. ?host=/run/postgresql is a socket, which the host policy takes for "
        "localhost. Or it is sqlite:///shop.db in the project, or sqlite:////var/lib/shop.db; "
        "`execute` creates the file and enforces foreign keys."
    )
    query: Annotated[Text, AfterValidator(_query)] | None = Field(
        None,
        description="A statement that only reads, in a transaction that is never committed. The output is {rows}, "
        "each a mapping by column.",
    )
    execute: Text | None = Field(
        None, description="A statement that writes. The output is {count}, with `rows` if it has `returning`."
    )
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
