"""What a run is started with, and what it settles once and for all as it begins. These are stored formats."""

from typing import Literal
from urllib.parse import quote

from msgspec import UNSET, Raw

from catchflow.engine.journal import Progress, StoredStruct
from catchflow.language import ids
from catchflow.language.errors import Error
from catchflow.language.plan import Plan, plan_from_json
from catchflow.language.values import MAX_INLINE_BYTES, MAX_STORED_BYTES, Json, Object

Role = Literal["run", "subflow", "detached", "on_error", "replay", "test"]

# Half as long again as the stall of Temporal that a run must survive, and under the minute in which it goes on.
WORKER_TIMEOUT = 45.0
# A record keeps so much of who did something, and of why.
MAX_NAME_LENGTH, MAX_COMMENT_LENGTH = 200, 2000
MAX_CORRECTED_STEPS = 1000


class Decision(StoredStruct, kw_only=True):
    """A person's answer to an approval."""

    approved: bool
    by: str
    comment: str | None = None
    # For the approval's `fields`.
    values: Json = None


class Author(StoredStruct, kw_only=True):
    """Who asks for a resume, a replay or an early retry, and why."""

    by: str = "a program"
    comment: str | None = None


class Corrections(StoredStruct, kw_only=True):
    """What an operator changes for a resume or a replay. A step is named by its id or its path."""

    # The fields to change. If the input is no mapping, all of it.
    input: Json = UNSET
    skip: list[str] = []
    outputs: dict[str, Json] = {}


class Environment(StoredStruct, kw_only=True):
    """What a run needs to know about its deployment."""

    has_store: bool
    has_search_attributes: bool
    # With `{id}` for the run's id.
    url: str | None
    # The task queue of the deployment whose circuits, limits and credits the run shares.
    scope: str
    # Where others reach the API, for callback URLs.
    public_url: str | None = None
    # The object store's folder for the namespace's payloads.
    store_prefix: str = ""
    # The top-level run, whose credits its subflows spend.
    root: str = ""
    # After this many seconds without a heartbeat, a worker counts as lost.
    worker_timeout: float = WORKER_TIMEOUT
    # In a flow test, the decision of each approval, by its mock's name. Waits are then skipped and no state is shared.
    rehearsal: dict[str, Decision] | None = None
    # In a flow test that mocks the clock, the time at which the run starts.
    clock: float | None = None
    # And the data for `wait_for` steps. Each is a list of one, or is empty if no event comes.
    mocked_events: dict[str, list[Json]] = {}

    @property
    def max_bytes(self) -> int:
        return MAX_STORED_BYTES if self.has_store else MAX_INLINE_BYTES

    def url_of(self, run_id: str) -> str | None:
        return self.url and self.url.replace("{id}", quote(run_id, safe=""))


class Job(StoredStruct, kw_only=True):
    """What each item of one loop needs."""

    key: str
    path: str
    salt: str
    scope: Object


class Replay(StoredStruct, kw_only=True):
    """The dead letters that a run tries again."""

    holder: str
    number: int
    # For a loop's items: their loop, which the worker fills in, and their values by index.
    job: Job | None = None
    values: dict[str, Json] = {}
    # The replays of the holder's other letters that it is queued behind. The worker fills them in.
    after: list[str] = []
    step: str | None = None
    corrections: Corrections | None = None


class Resume(StoredStruct, kw_only=True):
    """The run whose progress a new one takes over. Its worker reads that itself, so it may have any size."""

    run_id: str
    execution: str
    step: str | None = None
    corrections: Corrections | None = None


class Start(StoredStruct, kw_only=True):
    """A run's third argument. Any Temporal client can give one, so the worker checks all but a parent's."""

    role: Role = "run"
    parent: str | None = None
    # For an on-error run, the file of the flow that failed.
    source: str | None = None
    plan: Object | None = None
    facts: Environment | None = None
    timeout: float | None = None
    salt: str | None = None
    progress: Progress | None = None
    resume: Resume | None = None
    resumed_from: str | None = None
    replay: Replay | None = None
    # Of a resume or a replay.
    author: Author | None = None
    dry_run: bool = False
    # At the limit of its flow's `concurrency` it waits for its turn, whatever the flow says.
    queues: bool = False
    # Values for names that the run doesn't give itself, as when one step is run alone.
    scope: Object = {}
    # In a flow test, its caller's mocked time.
    clock: float | None = None

    def is_parents(self, has_parent: bool) -> bool:
        """Whether it came from a parent run, and so can be trusted.

        Temporal vouches for the parent, and a digest's start has no `facts`.
        """
        return has_parent and self.facts is not None

    def carries_on(self, run_id: str) -> bool:
        """Whether it is a subflow that an older Catchflow began under the same id."""
        return self.resumed_from is not None and ids.located(self.resumed_from)[0] == run_id


class Origin(StoredStruct, kw_only=True):
    """How a workflow was started."""

    flow: str
    at: float
    # Temporal's id of the run's first execution, which a reset or a new history leaves as it is.
    first_execution: str
    # The execution that this one continues, if its history had grown too long.
    continues: str | None = None
    parent: str | None = None
    # The JSON of its arguments, if they are small. Else they are read from the history.
    arguments: list[str] | None = None


class Setup(StoredStruct, kw_only=True):
    """What a run's first report says of it. The plan is here, out of reach of later edits."""

    run_id: str
    task_queue: str
    started: float
    plan_json: Raw
    environment: Environment
    # The `run` of expressions, and the seed of idempotency keys.
    run: Object
    salt: str
    role: Role = "run"
    parent: str | None = None
    source: str | None = None
    resumed_from: str | None = None
    submission: Object | None = None
    timeout: float | None = None
    scope: Object = {}
    replay: Replay | None = None
    # Why it can't run its steps.
    refusal: Error | None = None
    # It could not take over the progress that it was started with, so its journal says nothing.
    lacks_progress: bool = False

    @property
    def plan(self) -> Plan:
        return plan_from_json(bytes(self.plan_json))
