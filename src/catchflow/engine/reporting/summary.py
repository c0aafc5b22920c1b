"""The part of a run's state that people read: a row for each step, notes, and totals."""

from typing import Literal

from catchflow.engine.events.messages import Inbox
from catchflow.engine.journal import AttemptRecord, Given, LooseEnd, StoredStruct
from catchflow.engine.start import MAX_COMMENT_LENGTH, MAX_NAME_LENGTH, Author
from catchflow.language.durations import timestamp
from catchflow.language.errors import Error
from catchflow.language.masking.credentials import Credentials
from catchflow.language.values import Json

RowStatus = Literal["running", "waiting", "completed", "failed", "cancelled", "skipped"]
RepairAction = Literal["resume", "replay", "retry_now"]


class CauseCount(StoredStruct, kw_only=True):
    """How often errors of one kind happened inside a loop. `message` is that of the first."""

    step: str | None = None
    code: str | None = None
    status: int | None = None
    is_handled: bool = False
    count: int = 0
    message: str


class Row(StoredStruct, kw_only=True):
    """A step outside any loop, as it may be shown: its values are cut short, and their credentials masked."""

    id: str
    kind: str
    path: str
    status: RowStatus
    started_at: str
    ended_at: str | None = None
    name: str | None = None
    continued: bool = False
    # Which of its rules matched, from 1.
    rule: int | None = None
    reused: bool = False
    given: Given | None = None
    # None for a step without I/O.
    max_attempts: int | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    error: Error | None = None
    input: Json = None
    output: Json = None
    child: str | None = None
    # The activity in which it is being retried, whose heartbeat has its latest attempts.
    activity: str | None = None
    progress: dict[str, int] | None = None
    compensated: bool = False
    sending: bool = False
    rounds: int | None = None
    # Of a loop: its errors, and by the id of each step inside, how often that ended in each way.
    causes: tuple[CauseCount, ...] = ()
    inner: dict[str, dict[str, int]] = {}
    # In a report: the row is gone, since its group has started over.
    is_dropped: bool = False

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "waiting")


class LogLine(StoredStruct, tag="log", kw_only=True):
    """A line that a run has logged, and at which step."""

    at: str
    path: str
    message: str


class ItemError(StoredStruct, tag="item", kw_only=True):
    """An error that failed an item, or that was handled inside it."""

    loop: str
    # When the loop's row began, which tells it from the row of an earlier attempt of its group.
    since: str | None = None
    index: int
    path: str = ""
    item: Json
    error: Error
    is_handled: bool = False
    child: str | None = None


class Decided(StoredStruct, tag="decided", kw_only=True):
    """A note of the decision on an approval."""

    at: str
    path: str
    message: str
    approved: bool
    by: str
    comment: str | None = None
    values: Json = None


class Link(StoredStruct, tag="link", kw_only=True):
    """A run that was started below this one: an on-error run, or a subflow that it didn't wait for."""

    role: Literal["on_error", "detached"]
    id: str
    flow: str


class CleanupError(StoredStruct, tag="cleanup", kw_only=True):
    """The failure of a `compensate` or `finally` step, in a run that had failed or was cancelled already."""

    error: Error


class Repair(StoredStruct, tag="repair", kw_only=True):
    """What somebody did to start this run, or to hurry it. It names what was corrected, and holds no value."""

    action: RepairAction
    by: str
    at: str
    comment: str | None = None
    # The step that it was started from, or those whose waits were ended.
    steps: list[str] = []
    # The fields that were changed, such as `input.total`.
    input: list[str] = []
    skipped: list[str] = []
    outputs: list[str] = []

    @classmethod
    def of(cls, action: RepairAction, author: Author, at: float, steps: list[str]) -> "Repair":
        by, comment = author.by[:MAX_NAME_LENGTH], (author.comment or "").strip()[:MAX_COMMENT_LENGTH]
        return cls(action=action, by=by, at=timestamp(at), comment=comment or None, steps=steps)


Note = LogLine | ItemError | Decided | Link | CleanupError | Repair


class Totals(StoredStruct, kw_only=True):
    """A run's counters, and the state that belongs to no one step."""

    # Steps and items that ran, and those among them that failed and were passed over.
    ran: int = 0
    handled: int = 0
    # Whether any failure was passed over: here, in a subflow, or in the run that this one resumes.
    troubled: bool = False
    # By "failed STEP CODE", "timeouts", "retried" (steps that needed more attempts) and "recovered" (and succeeded).
    counts: dict[str, int] = {}
    lines_dropped: int = 0
    # How many ids it has made, and how many failed steps have got a row in Temporal's UI.
    serial: int = 0
    failures_shown: int = 0
    # The concurrency slots of which it holds or awaits one, and whether its steps may begin.
    slot: str | None = None
    is_queued: bool = False
    has_turn: bool = False
    # When its `timeout` ends. The time that it waited for its first worker doesn't count.
    deadline: float | None = None
    # Where its events arrive, if any of its steps waits for one.
    inbox: Inbox | None = None
    # Stopped without an error, it was cancelled.
    is_stopped: bool = False
    error: Error | None = None
    # None until its steps have ended, and then whether they ended well.
    steps_done: bool | None = None
    # Once it has ended: what it cost, with its subflows and the runs that it resumes.
    cost: float = 0
    # See `State.unaccounted`.
    unaccounted: str | None = None
    # In a flow test: the seconds that its clock has jumped, and the waits that have passed.
    skipped: float = 0
    waits: list[float] = []
    # Its mocked time, once a wait has moved that.
    clock: float | None = None


class Shown(StoredStruct, kw_only=True):
    """A run's input or output as its record has it. If it `is_cut`, clients read the rest from the history."""

    value: Json = None
    is_cut: bool = False


class Summary(StoredStruct, kw_only=True):
    """All that people read of a run's progress."""

    # By path.
    rows: dict[str, Row] = {}
    notes: list[Note] = []
    totals: Totals
    input: Shown | None = None


class Tally(StoredStruct, kw_only=True):
    """What a subflow tells its caller, besides its output or its error."""

    troubled: bool = False
    notes: list[Note] = []
    credentials: Credentials = {}
    cost: float = 0
    clock: float | None = None
    loose_end: LooseEnd | None = None
    skipped: float = 0
    waits: list[float] = []
