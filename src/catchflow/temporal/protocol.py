"""The names and messages that workflows, activities and clients agree on. They are stored in histories.

Besides runs, there are these types of workflow:

- `catchflow:keeper` holds one piece of shared state: a circuit, a rate limit, a set of slots, a credit
  account, a project's variables, or a flow's penalty points, alert groups or last success. It is changed by
  updates, publishes a summary in its memo, continues as new every 1,000 events, and ends after an hour of
  holding nothing.
- `catchflow:dead-letters` holds up to 500 dead letters until the last has left, and `catchflow:discard` is
  one discard. Each replay or discard takes the holder's next numbered turn as its id, so no two have one
  letter.
- `catchflow:inbox` holds a run's events. Its id comes from the run's salt, so subflows, successors and
  replays share it. Senders read its schemas and secret from its first argument, with no worker. A step
  claims an event there, and sends a receipt in the report that has its output. It closes when the run
  completes, or within a day of Temporal no longer having the run or its dead letters.
- `catchflow:aftermath` is the end of a run that Temporal cut off.
- `catchflow:watched` is the alert and the incident of one watched failure. For a stuck workflow it stays
  open until that goes on.
- `catchflow:plan` is a command's question for a deployment's definition of a flow.
- `catchflow:dismissal` has in its memo who gave up which runs, 500 at most.
- `catchflow:late-report` is one late report, and `catchflow:upgrade` the lock on a run that is being
  carried on.
- `catchflow:held-webhook`, `catchflow:signed-out` and `catchflow:watch` record a delivery that waits for
  its flow, a console session that has ended, and when a watch began. They are on the task queue
  `<task queue>-records`, which nobody serves.
"""

from temporalio.common import SearchAttributeKey

TASK_QUEUE = "catchflow"
# The queues of commands that bring their own worker.
OWN_QUEUE_PREFIX = "catchflow-own-"

# Workflow types. A flow's name can't have a colon.
LATE_REPORT = "catchflow:late-report"
PLANNER = "catchflow:plan"
DEAD_LETTERS = "catchflow:dead-letters"
KEEPER = "catchflow:keeper"
INBOX = "catchflow:inbox"
AFTERMATH = "catchflow:aftermath"
WATCHED_REPORT = "catchflow:watched"
# These run nothing. Their id, start time, argument or memo is the record.
WATCH = "catchflow:watch"
DISMISSAL = "catchflow:dismissal"
DISCARD = "catchflow:discard"
HELD_WEBHOOK = "catchflow:held-webhook"
SIGNED_OUT = "catchflow:signed-out"
# Only 0.1.0 to 0.3.0 started these.
WATCHER = "catchflow:watcher"

# Activities, besides one per step kind.
SEGMENT = "steps"
START, NEXT = LOCAL_SEGMENTS = ("start", "next")
LOAD = "load flow"
PENDING = "read attempts"
ASK = "shared state"
PAUSE = "pause schedules"
EXAMINE = "examine run"
EXAMINE_WATCHED = "examine workflow"
RESTORE = "restore shared state"
OPEN_INBOX = "open inbox"
HAS_RUNS = "look for runs"
TELL_HOLDER = "settle dead letters"
AWAIT_REPLAYS = "wait for earlier replays"
AWAIT_WORKFLOW = "await workflow"

# Signals to a run: a segment's report, whole or in pieces, and its turn at its flow's `concurrency`.
REPORT = "report"
REPORT_PIECE = "report piece"
SLOT_GRANTED = "slot granted"
# A `Hurry`, which ends waits to retry.
RETRY_NOW = "retry now"
# An event that its inbox hands over. A signal by any other name is taken for an event of that name.
DELIVERY = "event delivered"
OWN_SIGNALS = (REPORT, REPORT_PIECE, SLOT_GRANTED, RETRY_NOW, DELIVERY, "approve", "reject")
# The signal to the report of a stuck workflow.
GONE_ON = "gone on"
# The signal to an inbox.
POST = "post"
# The signal to a holder of dead letters.
SETTLE = "settle"
# How a run refuses a decision for an approval that it knows nothing of.
NO_APPROVAL = "No such approval is waiting."
# Queries of a run.
ANSWERS = "answers"
RECORD = "record"
# An execution that continues one whose history had grown long has one argument more than any other.
CONTINUED_ARGUMENTS = 4

STATUS = SearchAttributeKey.for_keyword("CatchflowStatus")
FAILED_STEP = SearchAttributeKey.for_keyword("CatchflowFailedStep")
ERROR_CODE = SearchAttributeKey.for_keyword("CatchflowErrorCode")
SUBMISSION = SearchAttributeKey.for_keyword("CatchflowSubmission")
SEARCH_ATTRIBUTES = (STATUS, FAILED_STEP, ERROR_CODE, SUBMISSION)
_INDEXED_LENGTH = 200

# The memo of an ended run that had failures or retries: its ledger's `counts`.
COUNTS = "counts"
# Of one that has failed: its `Diagnosis`.
DIAGNOSIS = "diagnosis"
# Of a workflow on the project's task queue that reports a watched workflow's failure: its `FailedRun`.
WATCHED_FAILURE = "watched_failure"
# And its `Alerted`. Of one that reports a stuck workflow: that one's task queue, id and run id.
WATCHED_ALERT = "watched_alert"
STUCK = "stuck"
# Of a run whose alert was held back: why.
HELD_ALERT = "held_alert"
# Of a run that has an inbox: its `Address`. Of one that waits for somebody: for what. Of an inbox: its `Usage`.
ADDRESS = "inbox"
WAITING_FOR = "waiting_for"
USAGE = "usage"

# The memo of a run that has moved to a new history: when it started.
STARTED = "started"

# A larger payload goes to the object store.
OFFLOAD_BYTES = 64 * 1024
# Temporal's own limit, unless a cluster has another. Up to it, what other SDKs read is kept out of the store.
PAYLOAD_BYTES = 2 * 1024 * 1024


def indexed(value: str) -> str:
    """Text as a search attribute holds it. SQL visibility has room for 255 characters, and PostgreSQL none for NUL."""
    return value.replace("\0", "")[:_INDEXED_LENGTH]


def inbox_id(inbox: str) -> str:
    return f"{INBOX}:{inbox}"


def state_queue(scope: str) -> str:
    """The task queue of a project's workflows that outlive runs.

    Its workers serve it, and so do commands that bring their own.
    """
    return f"{scope}-state"


def records_queue(task_queue: str) -> str:
    """The task queue of workflows that only record something. No worker serves it."""
    return f"{task_queue}-records"
