"""The types of what the client returns. They are plain dicts, and also describe the HTTP API's answers."""

from typing import Literal, NotRequired

# pydantic can't read typing's own before Python 3.12.
from typing_extensions import TypedDict

from catchflow.engine.record.shapes import Advice
from catchflow.engine.record.shapes import ItemOutcome as ItemOutcome
from catchflow.engine.record.shapes import RunRecord as RunRecord
from catchflow.engine.record.shapes import Status as Status
from catchflow.engine.record.shapes import StepRecord as StepRecord
from catchflow.history.failures import Standing
from catchflow.language.errors import Error, ErrorType
from catchflow.language.values import Json


class ErrorRecord(TypedDict):
    """An error, as records and alerts show it."""

    step: str | None
    name: str | None
    path: str | None
    flow: str | None
    type: ErrorType
    code: str
    message: str
    detail: str | None
    suggestion: str | None
    category: Literal["retryable", "non_retryable", "partial", "critical"]
    retryable: bool
    status: int | None
    body: Json
    attempts: int
    timestamp: str | None
    input: Json
    stack_trace: str | None
    outcome_unknown: bool


class RunSummary(TypedDict):
    """A run in a list. `code` and `step` are those of its error, or of the first that it went on past."""

    id: str
    flow: str
    status: Status
    code: str | None
    step: str | None
    submission: str | None
    parent: str | None
    task_queue: str
    started_at: str
    ended_at: str | None
    # Temporal's run id.
    execution: str
    # Only on a run that has failed or been resumed. One that is `unresolved` is work to do.
    standing: NotRequired[Standing]
    resumed_by: NotRequired[str]
    # Only while it is waiting, such as ["approval review", "event done"].
    waiting_for: NotRequired[list[str]]
    # Only on a dry run that has ended.
    dry_run: NotRequired[bool]
    # Only on a hand-written workflow that a `watch` has reported.
    watched: NotRequired[bool]


class RunPage(TypedDict):
    """One page of a list of runs. Pass `next_page_token` back for the next."""

    runs: list[RunSummary]
    next_page_token: str | None


class ItemRecord(TypedDict):
    """Something that went wrong or was undone inside a loop.

    `loop` and `index` are those of the outermost item, and `item` is the start of the innermost one's value.
    `child` is the subflow that failed or, without an `error`, that went on past errors of its own.
    """

    loop: str
    index: int
    path: str
    item: Json
    outcome: ItemOutcome
    error: Error | None
    child: str | None


class ItemPage(TypedDict):
    """One page of a run's `ItemRecord`s, and how many match in all."""

    items: list[ItemRecord]
    # How many match.
    total: int


class LogLine(TypedDict):
    """One line of a run's log: something that happened to the step at `path`."""

    at: str
    path: str
    name: str
    text: str
    level: str


SubmissionState = Literal[
    "running", "waiting", "paused", "halted", "cancelled", "completed", "completed_with_errors"
]


class SubmissionRecord(TypedDict):
    """All the runs that share a submission, and their joint state.

    It is `halted` while any of its runs is an unresolved failure.
    """

    id: str
    state: SubmissionState
    runs: list[RunSummary]


class Decision(TypedDict):
    """An approval or a rejection that has been recorded.

    `run` is the one that was waiting, which may be a subflow.
    """

    run: str
    step: str
    approved: bool
    by: str
    comment: str | None
    # Of an approval with `fields`.
    values: NotRequired[Json]


class SentEvent(TypedDict):
    """The receipt for an event that a run has accepted.

    `run` is the one that was named, or its last successor. If that `is_halted`, the event waits for a resume.
    """

    run: str
    event: str
    is_halted: bool


class Retried(TypedDict):
    """The result of `retry_now`: the paths of the steps whose waits have been ended."""

    run: str
    steps: list[str]


class DeadLetter(TypedDict):
    """A failed item, an undelivered alert or an unusable message, kept until it is replayed or discarded."""

    id: str
    kind: Literal["item", "notification", "message"]
    flow: str
    run: str | None
    step: str | None
    index: int | None
    item: Json
    error: ErrorRecord
    created_at: str
    # Only where one letter is asked for.
    advice: NotRequired[list[Advice]]


class RefusedLetters(TypedDict):
    """Dead letters that a bulk replay did not try, and why."""

    ids: list[str]
    reason: str


class ReplayReport(TypedDict):
    """The result of a bulk replay: how many succeeded, those that `failed` again, and those that were not
    tried.
    """

    replayed: int
    failed: list[DeadLetter]
    refused: list[RefusedLetters]
    # How many are yet to be tried, or are being tried.
    pending: int


class DiscardReport(TypedDict):
    """The result of a bulk discard: how many were removed, and why others were not."""

    discarded: int
    # Why others stay.
    refused: list[str]


class Circuit(TypedDict):
    """The state of a circuit, which stops calls to a service that keeps failing.

    It is `half_open` once the next call would be a trial.
    """

    name: str
    task_queue: str
    state: Literal["closed", "open", "half_open"]
    failures: int
    last_error: str | None
    opened_at: str | None
    open_until: str | None


class ScheduleRecord(TypedDict):
    """A flow's schedule and what it has done.

    Firings are `skipped` while the last run is still going, and `missed` while Temporal is down.
    """

    id: str
    flow: str
    when: str
    timezone: str
    paused: bool
    next: list[str]
    last_run: str | None
    started: int
    skipped: int
    missed: int


class Variable(TypedDict):
    """A value that outlives runs.

    `set_by` is a run's id or a person's name. Credentials in `value` are masked.
    """

    name: str
    value: Json
    set_by: str
    set_at: str
    expires_at: str | None
