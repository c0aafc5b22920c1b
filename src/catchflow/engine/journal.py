"""What a run has done. Its next segment goes on from it, and a resume reuses it. It is a stored format."""

from collections.abc import Iterator
from typing import Literal, NotRequired

from msgspec import UNSET, Struct, field
from typing_extensions import TypedDict

from catchflow.language.errors import Error, ErrorSummary
from catchflow.language.expressions.functions import Occasion
from catchflow.language.masking.credentials import Credentials
from catchflow.language.plan import FORMAT, Plan
from catchflow.language.values import Json, Object

# An output that is in the object store: the object's name, and its place there if that is a list of outputs.
Stored = tuple[str, int | None]
# Where an entry or an item is: a step's key, and below a loop or a compensation an index or UNDO and so on.
Address = tuple[str, ...]
UNDO = "undo"

# How far this run has got with a step. `recovering` and `continued` are those of its rule.
Phase = Literal["begun", "completed", "failed", "recovering", "continued", "cancelled"]
# What forbids starting steps over: a write in doubt, dead letters, a compensation that failed, or a subflow
# that failed only in `finally`, so that nothing was compensated.
LooseEnd = Literal["doubt", "letters", "undo", "finally"]
Given = Literal["skipped", "output"]


class StoredStruct(Struct, kw_only=True, omit_defaults=True):
    """The base of stored types. A field that has its default is left out of the JSON."""


class Versioned(StoredStruct, kw_only=True):
    """The base of the types that are stored outside any run's history, and so must tell their own format."""

    # A plain default would be left out, and a later release would take the JSON for its own.
    format: int = field(default_factory=lambda: FORMAT)


class AttemptRecord(TypedDict):
    """One attempt at a step: its times, its error and what it cost."""

    attempt: int
    started_at: str
    ended_at: str
    error: ErrorSummary | None
    retry_in: NotRequired[float | None]
    # Of a write whose worker was lost; see `Entry.ticket`.
    ticket: NotRequired[str]
    # Of a write whose answer failed the step's `expect`, which has used up its idempotency key.
    answered: NotRequired[bool]
    # Of a write that was in doubt, until its check found this out.
    went_through: NotRequired[bool]
    cost: NotRequired[float]
    # What it has used up, such as a model's tokens.
    usage: NotRequired[dict[str, int]]


class Cached(StoredStruct, kw_only=True):
    """The last good output of the same request."""

    output: Json
    age: float


class Outcome(StoredStruct, kw_only=True):
    """How a step stands after an attempt: with an `output`, with an `error`, or `deferred` by its limits."""

    attempts: tuple[AttemptRecord, ...] = ()
    output: Json = UNSET
    error: Error | None = None
    # Seconds until the next attempt. None after the last.
    delay: float | None = None
    deferred: float | None = None
    cached: Cached | None = None


class Reply(StoredStruct, kw_only=True):
    """How the workflow or the activity of a `temporal` step has ended."""

    started: float
    output: Json = None
    error: Error | None = None
    retry_after: float | None = None


class Undo(StoredStruct, kw_only=True):
    """A finished step's compensation."""

    scope: Object
    # None until it begins.
    steps: "Journal | None" = None
    done: bool = False
    has_failed: bool = False


class LoopProgress(StoredStruct, kw_only=True):
    """The counts of a loop's items."""

    total: int
    done: int = 0
    failed: int = 0
    reused: int = 0
    # Those that completed after going on past an error.
    with_errors: int = 0
    # The items of this run that count against the loop's budget.
    troubled: int = 0
    dead_letters: int | None = None


class Checkpoint(StoredStruct, kw_only=True):
    """Where a `repeat` stands between two rounds."""

    # How many rounds have completed, which is the index of the next.
    count: int = 0
    state: Json = None


class Rounds(Checkpoint, kw_only=True):
    """How far a `repeat` has got, and which of its rounds have been moved out of the journal."""

    # So many have left the entry's `items`. The latest bundle of their results is in the store, if there is one.
    put_away: int = 0
    bundle: str | None = None
    # The first round that can be compensated. From there on rounds keep their steps, and a resume may go back.
    undoable: Checkpoint | None = None


class Entry(Outcome, kw_only=True):
    """All that is known of one step."""

    stored: Stored | None = None
    write: bool = False
    # The write has been announced, and has no recorded outcome. A late report of it would name the ticket.
    sending: bool = False
    ticket: str | None = None
    # How often the step had to be done anew, which is part of its idempotency key.
    generation: int = 0
    # How many keys of this generation earlier runs have used up; see `AttemptRecord.answered`.
    keys_used: int = 0
    # In an earlier run it may have had an effect under this key, or even had no known outcome.
    keeps_key: bool = False
    doubted: bool = False
    # What functions such as `now()` give in its own expressions, and in its rules.
    occasion: Occasion | None = None
    rule_occasion: Occasion | None = None
    # An earlier run recorded it.
    reused: bool = False
    # Its output is an operator's word, and the step is not run.
    given: Given | None = None
    # A rule went on past its error, and these are the values that the steps inside it had left.
    handled: bool = False
    scope: Object | None = None
    undo: Undo | None = None
    # The cost of attempts that this journal doesn't hold: those of a subflow, of earlier runs or of earlier rounds.
    spent: float = 0
    credentials: Credentials | None = None

    # A subflow's run, whether that passed over errors, and what it takes over from which earlier one.
    child: str | None = None
    troubled: bool = False
    resume: "Progress | None" = None
    resumed_child: str | None = None

    # A loop's items by index, the fingerprint of its list, its concurrency, and whether every item has ended.
    items: "dict[str, Item] | None" = None
    digest: str | None = None
    lanes: int = 1
    finished: bool = False
    rounds: Rounds | None = None
    # The entries that each item begins with, for steps that an operator has dealt with in all of them.
    preset: "Journal | None" = None

    # Of steps that this journal doesn't hold: a subflow's, and those of earlier rounds or attempts.
    passed_over: bool = False
    loose_end: LooseEnd | None = None

    # The rest is one run's own; see `forget_run`.
    phase: Phase | None = None
    # What it awaits from the workflow, or the time at which its wait ends or its next attempt is due.
    need: str | None = None
    until: float | None = None
    # What a `temporal` step has been given, until it has been judged.
    reply: Reply | None = None
    # The need that keeps the time of its wait to retry, if no activity of its own does.
    retry_wait: str | None = None
    # The id of an event that it has been given, until its inbox has been told.
    event: str | None = None
    # When the current attempt of a group, a subflow or a `repeat` began.
    began: float | None = None
    # Why its items, branches or steps are being stopped, or started over.
    halt: Error | None = None
    progress: LoopProgress | None = None
    # Its `in_doubt` check has begun, and not ended.
    is_checking: bool = False

    @property
    def has_output(self) -> bool:
        return self.output is not UNSET or self.stored is not None

    @property
    def is_final(self) -> bool:
        """Whether no further attempt is due."""
        return self.has_output or (self.error is not None and self.delay is None)

    @property
    def is_in_doubt(self) -> bool:
        """Whether an unfinished write may have gone through, in this run or in one that it resumes."""
        unknown = (made["error"] and made["error"]["outcome_unknown"] for made in self.attempts)
        return not self.has_output and (self.sending or self.doubted or any(unknown))

    @property
    def has_passed_over(self) -> bool:
        """Whether a rule went on past its error, or past one that its items or its subflow met."""
        return self.handled or self.troubled or self.passed_over or any(i.troubled for i in items_of(self))

    @property
    def all_keys_used(self) -> int:
        """How many idempotency keys services have answered for this step."""
        return self.keys_used + sum("answered" in made for made in self.attempts)

    def settle(self, outcome: Outcome, now: float) -> None:
        """Put an attempt's outcome in place of the one before."""
        self.attempts, self.output, self.error = outcome.attempts, outcome.output, outcome.error
        self.delay, self.deferred, self.cached = outcome.delay, outcome.deferred, outcome.cached
        wait = outcome.delay if outcome.deferred is None else outcome.deferred
        self.sending, self.ticket, self.until = False, None, None if wait is None else now + wait


# By the steps' keys, in the order in which they ended.
Journal = dict[str, Entry]


class Item(StoredStruct, gc=False, kw_only=True):
    """One item of a loop. Once it has completed, it keeps its `steps` only if something may still need them."""

    status: Literal["completed", "failed"] | None = None
    output: Json = UNSET
    stored: Stored | None = None
    error: Error | None = None
    steps: Journal | None = None
    # The cost of the steps that it has not kept.
    spent: float = 0
    # It went on past an error.
    troubled: bool = False
    # Those errors, of a round inside a loop, which has not kept its steps.
    passed_over: tuple[Error, ...] = ()
    # The start of its value, masked, if it has errors or can be compensated.
    shown: Json = None
    # What its steps read of each other, for `catchflow step --from`.
    seen: Object | None = None
    # The id of the dead letter that it became.
    letter: str | None = None
    credentials: Credentials | None = None

    @property
    def has_errors(self) -> bool:
        """Whether it counts against an error budget."""
        return self.status == "failed" or self.troubled


class Progress(StoredStruct, kw_only=True):
    """What a run takes over from the one that it resumes."""

    # The `run` of expressions and the seed of idempotency keys: those of the first run.
    run: Object
    salt: str
    journal: Journal


class State(Progress, kw_only=True):
    """All that is needed to resume a run."""

    plan: Plan
    input: Json = None
    submission: Object | None = None
    error: Error | None = None
    # Whether the steps all ended well, so that only `finally` can have failed.
    steps_done: bool = False
    # Steps whose progress was thrown away, so that any of their writes may have gone through.
    unaccounted: str | None = None
    format: int = FORMAT


def items_of(entry: Entry) -> list[Item]:
    return list(entry.items.values()) if entry.items else []


def entries_of(journal: Journal | None, with_undo: bool = False) -> Iterator[tuple[str, Entry]]:
    """Every entry, in loops too."""
    for key, entry in (journal or {}).items():
        yield key, entry
        for item in entry.items.values() if entry.items else ():
            if item.steps:
                yield from entries_of(item.steps, with_undo)
        if with_undo and entry.undo:
            yield from entries_of(entry.undo.steps, with_undo)


def forget_run(journal: Journal) -> None:
    """Make a journal that was taken over that of a run which has yet to reach any of its steps."""
    for _, entry in entries_of(journal, with_undo=True):
        entry.phase = entry.need = entry.event = entry.until = entry.began = entry.halt = entry.progress = (
            None
        )
        entry.is_checking, entry.reply = False, None
        entry.retry_wait = None
        if entry.undo:
            entry.undo.has_failed = False
