"""What the `sql` step needs of a database's driver, and the errors that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterator, Sequence
from typing import ClassVar

from catchflow.activities.kinds.sql.statements import Statement
from catchflow.kinds import AttemptContext, Json, Object, StepError

# The values of one parameter, for each row of a batch.
Column = list[Json]
# The names of a result's columns, and one row of it in JSON's types.
Row = tuple[Sequence[str], Sequence[Json]]

_RETRYABLE = ("deadlock", "locked", "server_error")
_SUGGESTIONS = {
    "constraint_violation": "Nothing was written. Correct the data, or say what to do with `on conflict`.",
    "deadlock": "Nothing was written. Lower the concurrency, or write rows in the same order everywhere.",
    "locked": "Nothing was written. Another transaction holds the lock.",
    "bad_request": "Check the statement, and the values under `with`.",
    "unauthorized": "Check the connection's user and password.",
    "forbidden": "Check what the connection's user is allowed to do.",
    "not_found": "Check the connection's URL.",
}


class Database(ABC):
    """One connection to a database.

    Its methods block and are called on one thread, except for `interrupt`.
    """

    # What its driver raises.
    errors: ClassVar[tuple[type[Exception], ...]]
    # How many transactions a worker has at once on one of the project's connections.
    slots = 10
    # Equal for two that can stand in for each other. None if it is not worth keeping open.
    identity: Hashable = None

    @abstractmethod
    def begin(self, is_write: bool) -> None:
        """Begin a transaction, after connecting if need be."""

    @abstractmethod
    def read(self, statement: Statement, columns: list[Column]) -> Generator[Row, None, None]:
        """Run a query with one row of values, fetching no further than is asked for."""

    @abstractmethod
    def write(self, statement: Statement, columns: list[Column], size: int) -> tuple[int, list[Row]]:
        """Run a statement for each of `size` rows. Give how many rows it changed, and those that it returned."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def reset(self) -> None:
        """Drop all that the last step has left on the connection."""

    @abstractmethod
    def interrupt(self) -> None:
        """End the call that blocks the connection's thread."""

    @abstractmethod
    def close(self) -> None:
        """Close it, and with that roll back."""

    @abstractmethod
    def explained(self, error: Exception, attempt: AttemptContext) -> StepError:
        """Turn one of `errors` into the step's."""


def rows_of(columns: list[Column], size: int) -> Iterator[Sequence[Json]]:
    """Turn columns of values into `size` rows."""
    return zip(*columns, strict=True) if columns else iter([()] * size)


def refusal(code: str, reason: str, attempt: AttemptContext, body: Object | None = None) -> StepError:
    """The step's error for a database's refusal, after which its transaction is certainly undone."""
    return StepError(
        code,
        f"{attempt.doing} failed: {reason.rstrip('.')}.",
        type="partner",
        retryable=code in _RETRYABLE,
        suggestion=_SUGGESTIONS.get(code),
        body=body,
    )


def query_wrote(attempt: AttemptContext) -> StepError:
    """The step's error for a `query` that tried to write."""
    message = f"{attempt.doing} was refused: `query` can't write."
    return StepError("forbidden", message, type="partner", suggestion="Use `execute`.")
