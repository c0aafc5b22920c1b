"""The way that a run has taken through its flow's diagram."""

from collections import Counter
from dataclasses import dataclass, field

from catchflow.language.compiler.diagram import DONE, FAILED, HANDLER, START, Arrow, Box, Diagram
from catchflow.language.values import ReadOnlyObject

# From the most telling down.
_STATES = ("waiting", "running", "failed", "continued", "completed", "cancelled")


@dataclass
class Way:
    """The boxes and arrows that a run has passed, and the box at which it stopped."""

    # By a box's key: how often it ended in each way, or matched each rule. A box that was not reached has none.
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    arrows: set[Arrow] = field(default_factory=set)
    # The key of the step at which it failed or was cancelled.
    stop: str | None = None

    @classmethod
    def of(cls, diagram: Diagram, record: ReadOnlyObject) -> "Way":
        way, by_step, stopped = cls(), _counts_by_step(record), _stopped_at(record)
        ends = {
            START: True,
            DONE: record["status"].startswith("completed"),
            FAILED: record["status"] == "failed",
            HANDLER: record["status"] == "failed" and bool(record["on_failure"]),
        }
        way.counts = {key: Counter(completed=1) for key, is_reached in ends.items() if is_reached}
        uses, entering = Counter(box.step for box in diagram.boxes), diagram.arrows_by("target")
        for box in diagram.boxes:
            # A default rule gives its steps to many, and only the arrow into them tells whose they were.
            if box.step in by_step and (uses[box.step] == 1 or any(map(way._may_take, entering[box.key]))):
                way.counts[box.key] = by_step[box.step]
                way.stop = box.key if box.step == stopped else way.stop
        depths = {box.key: box.depth for box in diagram.boxes}
        for leaving in diagram.arrows_by("source").values():
            way._take(leaving, depths)
        return way

    def state(self, box: Box) -> str | None:
        """How a box is shown: the most pressing state that any of its visits had."""
        counts = self.counts.get(box.key, Counter())
        counts = counts - Counter(failed=counts["continued"])
        return next((state for state in _STATES if counts[state]), None)

    def _may_take(self, arrow: Arrow) -> bool:
        """Whether an arrow's source ended in the way that the arrow stands for."""
        if not (counts := self.counts.get(arrow.of or arrow.source)):
            return False
        if arrow.when == "completed":
            return counts["completed"] > counts["went through"]
        if arrow.when == "unhandled":
            return counts["failed"] > sum(count for name, count in counts.items() if name.startswith("rule "))
        return arrow.when == "inside" or bool(counts[arrow.when])

    def _take(self, leaving: list[Arrow], depths: dict[str, int]) -> None:
        taken = [arrow for arrow in leaving if arrow.target in self.counts and self._may_take(arrow)]
        past = [a for a in taken if a.when == "inside" and depths[a.target] <= depths[a.source]]
        if past:
            # An empty branch was taken as often as no other was.
            into = (arrow for arrow in taken if arrow.when == "inside" and arrow not in past)
            if sum(_visits(self.counts[arrow.target]) for arrow in into) >= _visits(
                self.counts[past[0].source]
            ):
                taken = [arrow for arrow in taken if arrow not in past]
        self.arrows.update(taken)


def _visits(counts: Counter[str]) -> int:
    return counts["completed"] + counts["failed"] + counts["cancelled"]


def _counts_by_step(record: ReadOnlyObject) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = {}
    for step in record["steps"]:
        found |= {name: Counter(counts) for name, counts in step.get("inner", {}).items()}
        if step["status"] == "skipped":
            continue
        # A loop that has passed over failed items goes on as one that had none.
        is_partial = step["continued"] and step["error"] and step["error"]["category"] == "partial"
        counts = found.setdefault(step["id"], Counter())
        counts["completed" if is_partial else step["status"]] += 1
        counts["continued"] += step["continued"]
        counts["compensated"] += step.get("compensated", False)
        counts[f"rule {step.get('rule')}"] += "rule" in step
        verdicts = (made["went_through"] for made in step["attempt_history"] if "went_through" in made)
        counts.update("went through" if verdict else "sent again" for verdict in verdicts)
    for awaited in (*record["approvals"], *record["events"]):
        if "[" in awaited["step"] and not record["ended_at"]:
            for name in _ids(awaited["step"])[1:]:
                found.setdefault(name, Counter())["waiting"] += 1
    return found


def _stopped_at(record: ReadOnlyObject) -> str | None:
    steps, error = record["steps"], record["error"]
    if record["status"] == "cancelled" or (error and not error["step"]):
        return next((step["id"] for step in reversed(steps) if step["status"] == "cancelled"), None)
    if not error:
        return None

    def is_it(other: ReadOnlyObject | None) -> bool:
        return bool(other and (other["path"], other["timestamp"]) == (error["path"], error["timestamp"]))

    # Rows are in the order in which they began, so the last is the innermost.
    if not (step := next((step for step in reversed(steps) if is_it(step["error"])), None)):
        return str(error["step"])
    inside = (failure["path"] for failure in step.get("failures", ()) if is_it(failure["error"]))
    return _ids(next(inside, step["path"]))[-1]


def _ids(path: str) -> list[str]:
    return [part.partition("[")[0] for part in path.split("/")]
