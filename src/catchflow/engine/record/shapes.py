"""The types of a run's record. They are plain dicts, and also describe the HTTP API's answers."""

from typing import Literal, NotRequired

# pydantic can't read typing's own before Python 3.12.
from typing_extensions import TypedDict

from catchflow.engine.journal import AttemptRecord, Given
from catchflow.language.errors import Error
from catchflow.language.values import Json, Object

Status = Literal["running", "waiting", "paused", "completed", "completed_with_errors", "failed", "cancelled"]
ItemOutcome = Literal["failed", "handled", "compensated", "not_compensated"]


class ItemErrorRecord(TypedDict):
    """An error inside a loop.

    `index` is in the outermost loop, and `item` is the innermost. `child` is the subflow that failed.
    """

    index: int
    path: str
    item: Json
    error: Error
    child: str | None


class CauseRecord(TypedDict):
    """How often one cause of errors occurred inside a loop.

    `message` is that of the first such error. A cause without a `code` stands for all past the 20th.
    """

    step: str | None
    code: str | None
    status: int | None
    outcome: Literal["failed", "handled"]
    count: int
    message: str


class DecisionRecord(TypedDict):
    """The decision on an approval."""

    step: str
    message: str
    approved: bool
    by: str
    comment: str | None
    values: Json
    at: str


class StepRecord(TypedDict):
    """A step of a run. Steps inside a loop have none, and are summed up on the loop's."""

    id: str
    name: str | None
    kind: str
    path: str
    status: str
    continued: bool
    reused: bool
    attempts: int
    max_attempts: int
    attempt_history: list[AttemptRecord]
    error: Error | None
    input: Json
    output: Json
    started_at: str
    ended_at: str | None
    child: NotRequired[Json]
    # Which of its `on_error` rules matched, from 1.
    rule: NotRequired[int]
    progress: NotRequired[dict[str, int]]
    # Of a `repeat`: how many have completed.
    rounds: NotRequired[int]
    # Of a loop: its first failed items, the first errors that were handled inside it, and counts of all.
    failures: NotRequired[list[ItemErrorRecord]]
    handled: NotRequired[list[ItemErrorRecord]]
    causes: NotRequired[list[CauseRecord]]
    # By the id of each step inside: how often it `completed`, `failed`, was `continued` or `compensated`, or matched `rule 1`.
    inner: NotRequired[dict[str, dict[str, int]]]
    compensated: NotRequired[bool]
    # An operator has skipped it, or has given its output.
    given: NotRequired[Given]
    # While it is being retried, the id of its activity in Temporal.
    activity: NotRequired[str]
    # A write of it is in flight.
    sending: NotRequired[bool]


class RunLink(TypedDict):
    """Another run that this one has started."""

    id: str
    flow: str
    status: NotRequired[str]


class AwaitedEvent(TypedDict):
    """An event that a step is waiting for."""

    step: str
    event: str
    expires_at: str | None


class RepairRecord(TypedDict):
    """A resume, a replay or an early retry. `input` names the fields that were changed."""

    action: Literal["resume", "replay", "retry_now"]
    by: str
    at: str
    comment: str | None
    steps: list[str]
    input: list[str]
    skipped: list[str]
    outputs: list[str]
    summary: str


class DismissalRecord(TypedDict):
    """Who gave a failed run up, and why."""

    by: str
    at: str
    comment: str


class RetryWaitRecord(TypedDict):
    """A step that is waiting to retry, and when it will."""

    step: str
    due_at: str


class Advice(TypedDict):
    """Something that can be done about a failure.

    `JSON` in the command stands for a value that only a person knows.
    """

    text: str
    command: str
    # The step that it goes on from, or the one whose output it asks for.
    step: NotRequired[str]
    output: NotRequired[str]


class RunRecord(TypedDict):
    """All that is reported of a run. Times are in UTC, and credentials are masked.

    - `input`, `submission` and `output` are whole, however large. `url` leads to the console, or else to
      Temporal's UI.
    - `error` is what stopped the run, and `cleanup_errors` are the failures of its `compensate` and
      `finally` steps.
    - `steps` are those that it reached outside loops, each with the start of its input and output. A loop
      has its first 100 `failures` and `handled` errors, and counts all under `causes` and `inner`. A group
      has the steps of its latest attempt, and the errors of earlier ones.
    - `on_failure` lists the on-error runs that it and its subflows started.
    - `approvals`, `events` and `retrying` are what it waits for, and `decisions` the approvals that were
      decided.
    - `repairs` says who resumed, replayed or hurried it, and `advice` has the commands that can work now.
    - `cost` covers its steps, the runs that it resumes, and the subflows that it waited for unless they
      were cancelled.
    - `resumed_from`, `resumed_by`, `parent` and `detached` are related runs.
    """

    id: str
    flow: str
    status: Status
    input: Json
    output: Json
    error: Error | None
    steps: list[StepRecord]
    on_failure: list[RunLink]
    # Failures of `compensate` and `finally` steps in a run that had failed or was cancelled already.
    cleanup_errors: list[Error]
    held_alert: Json
    submission: Object | None
    resumed_from: str | None
    resumed_by: str | None
    repairs: list[RepairRecord]
    started_at: str
    ended_at: str | None
    url: str | None
    owner: str | None
    role: Literal["run", "subflow", "detached", "on_error", "replay", "test", "workflow"]
    log_level: str
    dry_run: bool
    approvals: list[Object]
    decisions: list[DecisionRecord]
    events: list[AwaitedEvent]
    scope: str | None
    parent: str | None
    detached: list[RunLink]
    source: str | None
    log: list[Object]
    log_lines_dropped: int
    counts: dict[str, int]
    format: int
    # Once a run that cost anything has ended, with its subflows and the runs that it resumes.
    cost: NotRequired[float]
    # Of a failed run, when it is asked for by its id: who has given it up.
    dismissal: NotRequired[DismissalRecord]
    # While any of its own steps are waiting to retry.
    retrying: NotRequired[list[RetryWaitRecord]]
    # Of one that has ended with something left to do, the likeliest first.
    advice: NotRequired[list[Advice]]
    # Of a hand-written workflow, whose role is `workflow`.
    task_queue: NotRequired[str]
    # In a flow test, the seconds of each wait.
    waits: NotRequired[list[float]]
