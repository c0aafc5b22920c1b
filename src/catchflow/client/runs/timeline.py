"""A run's record as a list of events in time: each start, failed attempt, wait and end."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from catchflow.language.durations import epoch, spoken
from catchflow.language.values import Json, Object, ReadOnlyObject, bounded, text
from catchflow.language.wording import counted, sentence

Name = Literal[
    "started", "retrying", "completed", "reused", "failed", "continued", "skipped", "cancelled", "log"
]
_QUIET_KINDS = ("set", "if", "switch", "group", "return", "log", "validate", "fail")
LEVELS = ("debug", "info", "warning", "error")
_LEVELS = {"retrying": "warning", "continued": "warning", "failed": "error"}
_VALUE_BYTES = 500


class Event(NamedTuple):
    """One line of a run's timeline."""

    at: str
    path: str
    name: Name
    text: str

    @property
    def level(self) -> str:
        return _LEVELS.get(self.name, "info")


def events(record: ReadOnlyObject, level: str | None = None, items: bool = False) -> list[Event]:
    """A run's events of `level` and above, by default the flow's `log_level`.

    With `items`, the errors inside loops too.
    """
    level = level or record["log_level"]
    logged: dict[str, list[Event]] = {}
    decided = [
        {"at": made["at"], "path": made["step"], "message": verdict(made)}
        for made in record["decisions"]
        if "[" in made["step"]
    ]
    for line in (*record["log"], *decided):
        step = line["path"].partition("[")[0]
        logged.setdefault(step, []).append(Event(line["at"], line["path"], "log", line["message"]))
    found: list[Event] = []
    for step, earliest in _in_order(record["steps"]):
        inside = [*logged.pop(step["path"], ()), *(_of_items(step) if items else ())]
        found += (e._replace(at=max(e.at, earliest)) for e in _of_step(step, inside, level == "debug"))
    found += (event for rest in logged.values() for event in rest)
    wanted = LEVELS[LEVELS.index(level) :]
    groups = {step["path"] for step in record["steps"] if step["kind"] == "group"}
    # Stable, so that events with one timestamp stay in the order of their steps. A group ends after its own.
    return sorted(
        (event for event in found if event.level in wanted),
        key=lambda event: (event.at, event.path in groups and event.name in ("completed", "continued")),
    )


def _ended(step: Object) -> str:
    # A workflow's clock stands still during local activities, so the attempts' own times are the better ones.
    return str(max([step["ended_at"] or "", *(attempt["ended_at"] for attempt in step["attempt_history"])]))


def _in_order(steps: list[Object]) -> Iterator[tuple[Object, str]]:
    """Each step, with the time by which those before it had really ended."""
    ends: list[tuple[str, str]] = []
    earliest = ""
    for step in steps:
        while ends and ends[0][0] <= step["started_at"]:
            earliest = max(earliest, heappop(ends)[1])
        yield step, earliest
        if step["ended_at"]:
            heappush(ends, (step["ended_at"], _ended(step)))


def _of_items(step: Object) -> Iterator[Event]:
    is_passed = step["continued"] or step["status"] == "running"
    failed: Name = "continued" if is_passed else "failed"
    lists: dict[str, Name] = {"failures": failed, "handled": "continued"}
    # A failed round's error is that of its `repeat`, which has a line of its own.
    for key in ("handled",) if "rounds" in step else lists:
        for found in step.get(key, ()):
            error = found["error"]
            yield Event(error["timestamp"] or step["started_at"], found["path"], lists[key], error["message"])


def verdict(decision: ReadOnlyObject) -> str:
    """A decision in words."""
    why = f": {decision['comment']}" if decision["comment"] else "."
    return f"{'Approved' if decision['approved'] else 'Rejected'} by {decision['by']}{why}"


def compensated(step: ReadOnlyObject) -> str:
    """What was undone inside a loop. Empty if nothing was."""
    inner = step.get("inner", {}).items()
    undone = [
        f"{name} {counted(counts['compensated'], 'time')}"
        for name, counts in inner
        if "compensated" in counts
    ]
    return f"Compensated {', '.join(undone)}." if undone else ""


def unlisted(step: ReadOnlyObject) -> int:
    """How many of the errors inside a loop its record has no room for."""
    total = sum(cause["count"] for cause in step.get("causes", ())) or step.get("progress", {}).get(
        "failed", 0
    )
    return max(0, int(total) - len(step.get("failures", ())) - len(step.get("handled", ())))


def preview(value: Json) -> str:
    """A value on one short line."""
    return text(bounded(value, _VALUE_BYTES)).replace("\n", "\\n")


def _opening(step: Object, debug: bool) -> str:
    if step["kind"] == "wait":
        return f"waiting {step['input']}"
    if step["kind"] == "wait_for":
        return f"waiting for the event {step['input']}"
    if step["kind"] == "approval":
        return f"waiting for approval: {preview(step['input'])}"
    return f"started with {preview(step['input'])}" if debug and step["input"] is not None else "started"


def _of_step(step: Object, logged: list[Event], debug: bool) -> Iterator[Event]:
    path, status, attempts = step["path"], step["status"], step["attempt_history"]
    if given := step.get("given"):
        what = "skipped by an operator" if given == "skipped" else "not run: an operator gave its output"
        yield Event(step["started_at"], path, "skipped" if given == "skipped" else "reused", what)
        return
    if step["reused"] and status == "completed":
        yield Event(step["started_at"], path, "reused", "reused from the earlier run")
        return
    if (debug or step["kind"] not in _QUIET_KINDS) and status != "skipped":
        yield Event(step["started_at"], path, "started", _opening(step, debug))
    if step["kind"] == "switch" and step["input"]:
        yield Event(step["started_at"], path, "log", f"took {step['input']}")
    yield from logged
    ended = _ended(step)
    for attempt in () if step["reused"] else attempts:
        if attempt.get("retry_in") is not None:
            retry = f"retry {attempt['attempt'] + 1}/{step['max_attempts']} in {spoken(attempt['retry_in'])}"
            yield Event(
                attempt["ended_at"],
                path,
                "retrying",
                f"{sentence(attempt['error']['message'])} Will {retry}.",
            )
    if status == "completed" and step["kind"] not in ("log", "if", "switch") and not _is_plain_group(step):
        tries = f", attempt {step['attempts']}" if step["attempts"] > 1 else ""
        items = f", {counted(step['progress']['total'], 'item')}" if "progress" in step else ""
        items += f", {counted(step['rounds'], 'round')}" if "rounds" in step else ""
        output = f", giving {preview(step['output'])}" if debug and step["output"] is not None else ""
        yield Event(ended, path, "completed", f"done in {spoken(duration(step))}{tries}{items}{output}")
    elif status == "failed" and (step["continued"] or not _only_passes_on(step)):
        message = step["error"]["message"]
        if step["continued"]:
            yield Event(ended, path, "continued", f"{sentence(message)} Continued.")
        else:
            yield Event(ended, path, "failed", message)
    elif status in ("skipped", "cancelled"):
        yield Event(ended, path, status, "stopped" if status == "cancelled" else status)


def _is_plain_group(step: Object) -> bool:
    return bool(step["kind"] == "group" and step["attempts"] == 1)


def _only_passes_on(step: Object) -> bool:
    """Whether its error is that of a step inside it, which has a line of its own."""
    if step["kind"] in ("group", "switch"):
        return bool(step["error"]["path"] != step["path"])
    return step["kind"] in ("if", "parallel")


def duration(step: Object) -> float:
    """The seconds that a step took, once it has ended."""
    if attempts := step["attempt_history"]:
        return epoch(attempts[-1]["ended_at"]) - epoch(attempts[0]["started_at"])
    return max(0.0, epoch(step["ended_at"]) - epoch(step["started_at"]))


def took(span: ReadOnlyObject) -> str:
    """How long a run or an attempt took. Empty until it has ended."""
    return spoken(max(0.0, epoch(span["ended_at"]) - epoch(span["started_at"]))) if span["ended_at"] else ""


def progress(step: ReadOnlyObject, now: float) -> str:
    """A loop's items done and failed, its rate and the time left. Of a `repeat`, its rounds."""
    if "rounds" in step:
        return f"{counted(step['rounds'], 'round')} done"
    counts = step["progress"]
    text = f"{counts['done']:,} of {counts['total']:,} done, {counts['failed']:,} failed"
    text += f", {counts['with_errors']:,} with handled errors" if "with_errors" in counts else ""
    elapsed = (epoch(step["ended_at"]) if step["ended_at"] else now) - epoch(step["started_at"])
    if (own := counts["done"] - counts.get("reused", 0)) and elapsed > 0:
        rate = own / elapsed
        text += f", {rate:,.0f}/s" if rate >= 10 else f", {rate:.2g}/s"
        if step["status"] == "running":
            text += f", {spoken(max(1, round((counts['total'] - counts['done']) / rate)))} left"
    return text
