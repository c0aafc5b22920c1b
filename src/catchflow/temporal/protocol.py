"""The names and messages that workflows, activities and clients agree on. They are stored in histories."""

from typing import Literal
from urllib.parse import quote

from pydantic import BaseModel
from temporalio.common import SearchAttributeKey

from catchflow.language.journal import Item, Job, Journal, Progress
from catchflow.language.values import MAX_INLINE_BYTES, MAX_STORED_BYTES, Json, Object

TASK_QUEUE = "catchflow"
# The queues of commands that bring their own worker.
OWN_QUEUE_PREFIX = "catchflow-own-"

# Workflow types. A flow's name can't have a colon.
PART = "catchflow:part"
PLANNER = "catchflow:plan"
DEAD_LETTERS = "catchflow:dead-letters"
KEEPER = "catchflow:keeper"
WATCHER = "catchflow:watcher"
AFTERMATH = "catchflow:aftermath"

# Activities, besides one per step kind.
LOAD = "load flow"
BATCH = "loop items"
CHAIN = "steps"
PENDING = "read attempts"
ASK = "ask keeper"
PAUSE = "pause schedules"
SWEEP = "find unreported runs"
EXAMINE = "examine run"
RESTORE = "restore shared state"
KEEP_STATE = "keep state"
KEEP_RECORD = "keep record"

# The kept state of a run that could not read its arguments.
NOT_BEGUN = "not begun"

# A signal with news from an activity or a part, and the query for the run's record.
REPORT = "report"
RECORD = "record"

STATUS = SearchAttributeKey.for_keyword("CatchflowStatus")
FAILED_STEP = SearchAttributeKey.for_keyword("CatchflowFailedStep")
ERROR_CODE = SearchAttributeKey.for_keyword("CatchflowErrorCode")
SUBMISSION = SearchAttributeKey.for_keyword("CatchflowSubmission")
SEARCH_ATTRIBUTES = (STATUS, FAILED_STEP, ERROR_CODE, SUBMISSION)
_INDEXED_LENGTH = 200

# The memo of an ended run that had failures or retries: its ledger's `counts`.
COUNTS = "counts"

# A larger payload goes to the object store.
OFFLOAD_BYTES = 64 * 1024


def indexed(value: str) -> str:
    """Text as a search attribute holds it. SQL visibility has room for 255 characters, and PostgreSQL none for NUL."""
    return value.replace("\0", "")[:_INDEXED_LENGTH]


def state_queue(scope: str) -> str:
    """For a project's workflows that outlive runs. Its workers serve it, and so do commands that bring their own."""
    return f"{scope}-state"


class Facts(BaseModel):
    """What a run needs to know about its deployment. Recorded when it starts."""

    has_store: bool
    has_search_attributes: bool
    # With `{id}` for the run's id.
    url: str | None
    # The task queue of the deployment whose circuits, limits and credits the run shares.
    scope: str = TASK_QUEUE
    # The top-level run, whose credits its subflows spend.
    root: str = ""
    # In a flow test, the decision of each approval, by step id. Waits are then skipped and no state is shared.
    rehearsal: dict[str, Object] | None = None

    @property
    def max_bytes(self) -> int:
        return MAX_STORED_BYTES if self.has_store else MAX_INLINE_BYTES

    def url_of(self, run_id: str) -> str | None:
        return self.url and self.url.replace("{id}", quote(run_id, safe=""))


class Replay(BaseModel):
    """The dead letters that a run tries again."""

    holder: str
    number: int
    # For a loop's items: their loop, and their values by index.
    job: Job | None = None
    values: dict[str, Json] = {}


class Start(BaseModel):
    """A run's third argument. Any Temporal client can give one, so the worker checks all but a parent's."""

    role: Literal["run", "subflow", "detached", "on_error", "replay", "test"] = "run"
    parent: str | None = None
    # For an on-error run, the file of the flow that failed.
    source: str | None = None
    plan: Object | None = None
    facts: Facts | None = None
    timeout: float | None = None
    salt: str | None = None
    progress: Progress | None = None
    resumed_from: str | None = None
    replay: Replay | None = None
    dry_run: bool = False
    # Values for the names of steps that this run doesn't have, when one step is run alone.
    scope: Object = {}

    def is_parents(self, has_parent: bool) -> bool:
        """Whether a run gave it to its child. Temporal vouches for the parent, and keepers give no `facts`."""
        return has_parent and self.facts is not None


class Claim(BaseModel):
    """What a run that no other run has started says of itself, for the worker to check."""

    start: Start
    # Only where the check needs it.
    input: Json = None
    # Why some of its arguments can't be read, if the worker lacks their store or key.
    unreadable: str | None = None


class Load(BaseModel):
    """Some of a loop's items, handed to a batch activity or to a part."""

    id: str
    run_id: str
    plan: Object
    facts: Facts
    job: Job
    values: dict[str, Json]
    # Only for items that have got somewhere already.
    items: dict[str, Item]
    lanes: int
    # How many items may go wrong before the loop must decide whether to go on.
    tolerance: int | None


class Chain(BaseModel):
    """Steps in a row, handed to one activity."""

    run_id: str
    # Its flow has only these steps.
    plan: Object
    facts: Facts
    scope: Object
    salt: str
    prefix: str
    journal: Journal
