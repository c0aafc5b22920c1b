"""What a run needs Temporal for, and the workflow's answers. Each need is answered once, even if withdrawn."""

from typing import Literal

from catchflow.engine.events.messages import Event, Opening, Receipt, Want
from catchflow.engine.journal import Address, Entry, Reply, StoredStruct
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.summary import Repair, Tally
from catchflow.engine.start import Decision, Start
from catchflow.language.errors import Error
from catchflow.language.values import Json, Object


class StepNeed(StoredStruct, tag="step", kw_only=True):
    """An activity of its own for one step, whose `RetryPolicy` makes the attempts that are left."""

    id: str
    at: Address
    path: str
    kind: str
    is_write: bool
    # A `SingleStep`.
    parcel: Parcel
    not_before: float | None = None
    max_attempts: int
    first_delay: float
    backoff: float
    max_delay: float


class WaitNeed(StoredStruct, tag="wait", kw_only=True):
    """The wait to retry of a step that has no activity of its own, such as a group."""

    id: str
    path: str
    until: float
    summary: str


class Hurry(StoredStruct, kw_only=True):
    """The signal of `retry-now`."""

    repair: Repair
    # By the need's id, when its wait would end.
    due: dict[str, float]


class ChildNeed(StoredStruct, tag="child", kw_only=True):
    """A subflow. The need's id is its run's."""

    id: str
    path: str
    # Its key in the plan.
    flow: str
    # Its input.
    parcel: Parcel
    start: Start


class ForeignNeed(StoredStruct, tag="foreign", kw_only=True):
    """The workflow or the activity of a `temporal` step."""

    id: str
    path: str
    kind: Literal["workflow", "activity"]
    name: str
    task_queue: str
    args: list[Json]
    # Its id in Temporal, which is the same for each attempt and after a resume.
    call_id: str
    # The flow's author chose that id, so others may use it too.
    is_shared: bool = False
    timeout: float | None = None
    heartbeat_timeout: float | None = None
    is_encrypted: bool = False
    may_retry: bool = False


class ApprovalNeed(StoredStruct, tag="approval", kw_only=True):
    """A person's decision on an approval."""

    id: str
    path: str
    message: str
    expires: float | None = None
    # The flows that tell people, by the id of their run.
    notices: dict[str, str] = {}
    # The schemas of its form, with their defaults masked.
    fields: dict[str, Object] = {}


class InboxNeed(StoredStruct, tag="inbox", kw_only=True):
    """The run's inbox, which is started unless an earlier run has done so."""

    id: str
    opening: Opening


class EventNeed(StoredStruct, tag="event", kw_only=True):
    """An event for a `wait_for` step."""

    id: str
    path: str
    want: Want
    expires: float | None = None


class ReceiptNeed(StoredStruct, tag="receipt", kw_only=True):
    """Tells the inbox what became of an event."""

    id: str
    receipt: Receipt


class SlotNeed(StoredStruct, tag="slot", kw_only=True):
    """One of the slots of a flow's `concurrency`."""

    id: str
    name: str
    limit: int
    may_queue: bool
    # It is in the queue already, and wants no answer before its turn.
    is_queued: bool = False


class QueueNeed(StoredStruct, tag="queue", kw_only=True):
    """The end of the replays that a replay is queued behind."""

    id: str
    after: list[str]


class LettersNeed(StoredStruct, tag="letters", kw_only=True):
    """A holder for dead letters. The need's id is its workflow's."""

    id: str
    count: int
    # `Letters`.
    parcel: Parcel


Need = (
    StepNeed
    | WaitNeed
    | ChildNeed
    | ForeignNeed
    | ApprovalNeed
    | InboxNeed
    | EventNeed
    | ReceiptNeed
    | SlotNeed
    | QueueNeed
    | LettersNeed
)


class StepAnswer(StoredStruct, tag="step", kw_only=True):
    """How a step stands after its own activity has ended."""

    # The step as its activity last reported it, if it did.
    entry: Entry | None = None
    # An attempt may have been made of which there is no report.
    is_unaccounted: bool = False
    # Who ended its wait, if anybody did.
    hurry: Repair | None = None


class WaitAnswer(StoredStruct, tag="wait", kw_only=True):
    """A wait has ended: in its own time, or early because an operator asked."""

    hurry: Repair | None = None


class ChildAnswer(StoredStruct, tag="child", kw_only=True):
    """How a subflow has ended. It is also the result of the subflow's workflow."""

    # `taken`: its id has been used, by a history that this run has since been reset from.
    status: Literal["started", "taken", "completed", "failed", "cancelled", "terminated"]
    output: Parcel | None = None
    error: Error | None = None
    tally: Tally | None = None


class ForeignAnswer(StoredStruct, tag="foreign", kw_only=True):
    """How a workflow or an activity that somebody else wrote has ended."""

    reply: Reply


class ApprovalAnswer(StoredStruct, tag="approval", kw_only=True):
    """The decision on an approval, or None if its time ran out."""

    decision: Decision | None = None


class InboxAnswer(StoredStruct, tag="inbox", kw_only=True):
    """The run's inbox is open."""

    secret: str


class EventAnswer(StoredStruct, tag="event", kw_only=True):
    """The event that a `wait_for` step was waiting for."""

    event: Event


class SlotAnswer(StoredStruct, tag="slot", kw_only=True):
    """Whether the run has got its turn under the flow's `concurrency`."""

    verdict: Literal["granted", "queued", "refused"]


class Done(StoredStruct, tag="done", kw_only=True):
    """The answer to a need that has no result, and to any that was withdrawn before it was begun."""


Answer = (
    StepAnswer
    | WaitAnswer
    | ChildAnswer
    | ForeignAnswer
    | ApprovalAnswer
    | InboxAnswer
    | EventAnswer
    | SlotAnswer
    | Done
)
