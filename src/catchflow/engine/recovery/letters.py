"""Dead letters: failed items, undelivered alerts and queue messages that can't start. They are a stored format."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import UNSET

from catchflow.engine.journal import Entry, Item, Journal, State, StoredStruct, Versioned
from catchflow.engine.start import Job, Replay, Setup
from catchflow.language.durations import timestamp
from catchflow.language.errors import Error, StepError, too_large
from catchflow.language.expressions import Path, Scope, pruned
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.models import watches
from catchflow.language.plan import Plan
from catchflow.language.values import Json, Object, size

_LETTERS_PER_HOLDER = 500
_SMALL_BYTES = 16_000


class Letter(StoredStruct, kw_only=True):
    """One dead letter: the value that failed, its error, and the steps that had been done for it."""

    # The item, the alert or the message. An item that fits no payload has none.
    value: Json = UNSET
    # In a settlement, None leaves it as it was.
    error: Error | None = None
    steps: Journal = {}
    # Of an alert: those of its on-error run.
    run: Object = {}
    salt: str = ""

    @property
    def shown_value(self) -> Json:
        return None if self.value is UNSET else self.value


class Letters(Versioned, kw_only=True):
    """Dead letters of one run, as the argument of their holder.

    A holder is a workflow that stays open until the last of them has left.
    """

    kind: Literal["item", "notification", "message"]
    # The flow and the run that failed (for a message, the run that it would start), and where that flow is served.
    flow: str
    run_id: str
    task_queue: str
    source: str | None = None
    created_at: str
    plan: Plan
    submission: Object | None = None
    # The loop, for items.
    job: Job | None = None
    # By index.
    letters: dict[str, Letter]

    @property
    def plan_name(self) -> str:
        """The name of today's plan for them."""
        is_alert = self.kind == "notification" and "0" in self.letters
        return (plan_name_in(self.letters["0"].shown_value) if is_alert else None) or self.flow


def plan_name_in(alert: Json) -> str | None:
    """The name of the plan that has an alert's on-error flow: its flow's, or its watch's."""
    about = alert.get("flow_run") if isinstance(alert, dict) else None
    if not isinstance(about, dict) or not isinstance(flow := about.get("flow"), str):
        return None
    return watches.plan_name(str(about.get("task_queue"))) if about.get("role") == "workflow" else flow


class Settlement(StoredStruct, kw_only=True):
    """What a holder is told of a replay or a discard."""

    # The number of its turn. A message leaves without one.
    replay: int = 0
    # Each letter as it is now, or None if it has left.
    letters: dict[str, Letter | None]


def values_to_keep(scope: Scope, uses: Iterable[Path]) -> Object:
    """The values to keep with a loop's dead letters.

    They are what it uses today and whatever else is small, since a replay may run on an edited flow.
    """
    uses = list(uses)
    paths = [*uses, *((name,) for name, value in scope.items() if size(value) <= _SMALL_BYTES)]
    for name, value in scope.items():
        if isinstance(value, dict) and len(value) < 100 and name != IN_SCOPE:
            paths += [(name, key) for key, part in value.items() if size(part) <= _SMALL_BYTES]
    return dict.fromkeys(str(path[0]) for path in uses) | pruned(scope, paths)


def of_item(item: Item, value: Json) -> Letter:
    """The dead letter of a failed item."""
    return Letter(value=value, error=item.error, steps=item.steps or {})


def holders(setup: Setup, now: float, job: Job, failed: dict[str, Letter]) -> Iterator[Letters]:
    """A loop's failed items, in as few holders as will take them."""
    plan = setup.plan
    limit = setup.environment.max_bytes - size([job, plan]) if failed else 0

    def holder(letters: dict[str, Letter]) -> Letters:
        return Letters(
            kind="item",
            flow=plan.flow.name,
            run_id=setup.run_id,
            task_queue=setup.task_queue,
            source=plan.flow.source,
            created_at=timestamp(now),
            plan=plan,
            submission=setup.submission,
            job=job,
            letters=letters,
        )

    taken: dict[str, Letter] = {}
    room = limit
    for index, letter in failed.items():
        letter = letter if size(letter) <= limit else _without_results(letter, index, limit)
        if taken and (size(letter) + 20 > room or len(taken) == _LETTERS_PER_HOLDER):
            yield holder(taken)
            taken, room = {}, limit
        taken[index] = letter
        room -= size(letter) + 20
    if taken:
        yield holder(taken)


def _without_results(letter: Letter, index: str, limit: int) -> Letter:
    """Shrink a letter that is too large, by dropping its steps' results.

    Its writes can't be reused, so they are sent again only with consent.
    """
    writes = {
        key: Entry(
            sending=entry.write or entry.keeps_key,
            generation=entry.generation,
            keys_used=entry.all_keys_used,
            occasion=entry.occasion,
        )
        for key, entry in letter.steps.items()
        if entry.write or entry.keeps_key or entry.occasion
    }
    value = letter.value if size(letter.value) < limit // 2 else UNSET
    return Letter(value=value, error=too_large(f"Item {index}", limit).error, steps=writes)


def after_end(
    setup: Setup, state: State, error: Error | None, is_cancelled: bool, now: float
) -> tuple[Settlement | None, Letters | None]:
    """What a replay means for its letters, and the letter that an on-error run leaves if it has failed."""
    if setup.replay:
        return _settlement(setup.replay, state, error, is_cancelled), None
    return None, _of_alert(setup, state, error, now) if error and setup.role == "on_error" else None


def _of_alert(setup: Setup, state: State, error: Error, now: float) -> Letters | None:
    if not isinstance(state.input, dict) or not isinstance(about := state.input.get("flow_run"), dict):
        return None
    return Letters(
        kind="notification",
        flow=str(about.get("flow")),
        run_id=str(about.get("id")),
        task_queue=setup.task_queue,
        source=setup.source,
        created_at=timestamp(now),
        plan=state.plan,
        submission=setup.submission,
        letters={"0": _notification(state, error)},
    )


def _settlement(replay: Replay, state: State, error: Error | None, is_cancelled: bool) -> Settlement:
    if is_cancelled:
        error = StepError("cancelled", "The replay was cancelled.", type="internal").error
    if not replay.job:
        return Settlement(replay=replay.number, letters={"0": _notification(state, error) if error else None})
    items = state.journal.get(replay.job.key, Entry()).items or {}
    letters = {
        index: None if item.status == "completed" else of_item(item, replay.values[index])
        for index, item in items.items()
    }
    return Settlement(replay=replay.number, letters=letters)


def _notification(state: State, error: Error) -> Letter:
    """The dead letter of an alert. Its error is that of the first notifier that failed."""
    first = next((entry.error for entry in state.journal.values() if entry.error), error)
    error = first if error["code"] == "undelivered" else error
    return Letter(value=state.input, error=error, steps=state.journal, run=state.run, salt=state.salt)
