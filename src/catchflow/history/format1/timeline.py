"""What happened to an old run, and when: all that came to its steps from outside, by their paths."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from catchflow.engine.journal import Entry
from catchflow.engine.record.shapes import RunLink
from catchflow.engine.reporting.needs import ChildAnswer, SlotAnswer
from catchflow.history.format1.stored import mend_errors, typed
from catchflow.language.durations import epoch
from catchflow.language.plan import FlowPlan
from catchflow.language.values import Object

# Less than the millisecond to which attempts are timed. It puts what happened within one in order.
TICK = 0.0001
_OWN_FIELDS = ("attempts", "output", "error", "delay", "cached", "sending", "child", "troubled")


@dataclass
class Step:
    """The last that an old run's history says of a step, and the activity that said it."""

    entry: Entry
    # The activity that had it last.
    activity: str = ""

    @property
    def ended(self) -> float:
        """When its last attempt did."""
        last = self.entry.attempts[-1]
        return max(epoch(last["ended_at"]), epoch(last["started_at"]) + 2 * TICK)


@dataclass
class Timer:
    """A timer in an old run's history: when it was due, and when it fired."""

    due: float
    fired: float = inf


@dataclass
class Subflow:
    """A subflow in an old run's history, and how it ended."""

    id: str
    # Temporal's id of it, once it has started.
    execution: str | None = None
    answer: ChildAnswer | None = None
    ended: float = inf


@dataclass
class Timeline:
    """An old run's outcomes, timers, subflows and decisions."""

    flow: FlowPlan
    steps: dict[str, Step] = field(default_factory=dict)
    # When each activity ended, by its id.
    activities: dict[str, float] = field(default_factory=dict)
    # By loop and index, the items that completed and kept no steps.
    items: dict[str, dict[str, Object]] = field(default_factory=lambda: defaultdict(dict))
    # By their summaries. That of a `wait` is its path.
    timers: dict[str, Timer] = field(default_factory=dict)
    subflows: dict[str, Subflow] = field(default_factory=dict)
    # The workflows that ran some of a loop's items.
    parts: list[str] = field(default_factory=list)
    # The approvals whose approvers were told, and each decision that was sent, with whether it approves.
    asked: set[str] = field(default_factory=set)
    decisions: list[tuple[float, bool, Object]] = field(default_factory=list)
    # The id of each item's dead letter.
    letters: dict[str, str] = field(default_factory=dict)
    slot: list[tuple[float, SlotAnswer]] = field(default_factory=list)
    cancelled: float = inf
    handlers: list[RunLink] = field(default_factory=list)

    def note(self, path: str, reported: Object, activity: str = "") -> None:
        """Take a step's entry or outcome. Reports repeat and overtake each other, so the furthest one stands."""
        entry = {name: reported[name] for name in _OWN_FIELDS if name in reported}
        if undo := reported.get("undo"):
            entry["undo"] = {"scope": undo["scope"]}
        new, old = Step(typed(mend_errors(entry), Entry), activity), self.steps.get(path)
        if not old or _reach(new.entry) >= _reach(old.entry):
            self.steps[path] = new

    def note_journal(self, prefix: str, journal: Object, activity: str) -> None:
        for key, entry in journal.items():
            if node := self.flow.by_key.get(key):
                self.note(path := prefix + node.id, entry, activity)
                self.note_items(path, entry.get("items", {}), activity)
                self.note_journal(f"{path}/compensate/", entry.get("undo", {}).get("steps", {}), activity)
                if entry.get("child") and not entry.keys() & {"output", "resume"}:
                    self.subflows.setdefault(path, Subflow(entry["child"]))

    def note_items(self, loop: str, items: Object, activity: str) -> None:
        for index, item in items.items():
            if item.get("status") == "completed" and "steps" not in item:
                self.items[loop][index] = item
            else:
                self.note_journal(f"{loop}[{index}]/", item.get("steps", {}), activity)

    def stop_time(self, asked: float) -> float:
        """When a cancel or a timeout took hold. Steps that shared an activity may have begun after it came."""
        begun = (
            epoch(step.entry.attempts[0]["started_at"]) + TICK
            for path, step in self.steps.items()
            if step.entry.attempts and not path.startswith("finally/") and "/compensate/" not in path
        )
        return asked if asked == inf else max(asked, max(begun, default=0))


def _reach(entry: Entry) -> tuple[bool, int]:
    return entry.is_final, len(entry.attempts)
