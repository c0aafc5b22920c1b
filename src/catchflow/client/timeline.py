"""A run's record as a list of events in time: each start, failed attempt, wait and end."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from catchflow.language.durations import epoch, spoken
from catchflow.language.values import Object

Name = Literal[
    "started", "retrying", "completed", "reused", "failed", "continued", "skipped", "cancelled", "log"
]
_QUIET_KINDS = ("set", "if", "log", "validate", "fail")


class Event(NamedTuple):
    at: str
    path: str
    name: Name
    text: str


def events(record: Object) -> list[Event]:
    logged: dict[str, list[Event]] = {}
    for line in record["log"]:
        step = line["path"].partition("[")[0]
        logged.setdefault(step, []).append(Event(line["at"], line["path"], "log", line["message"]))
    found = [event for step in record["steps"] for event in _of_step(step, logged.pop(step["path"], []))]
    # Stable, so that events with one timestamp stay in the order of their steps.
    return sorted(
        [*found, *(event for rest in logged.values() for event in rest)], key=lambda event: event.at
    )


def _of_step(step: Object, logged: list[Event]) -> Iterator[Event]:
    path, status, attempts = step["path"], step["status"], step["attempt_history"]
    if step["reused"] and status == "completed":
        yield Event(step["started_at"], path, "reused", "reused from the earlier run")
        return
    if step["kind"] not in _QUIET_KINDS and status != "skipped":
        yield Event(
            step["started_at"],
            path,
            "started",
            f"waiting {step['input']}" if step["kind"] == "wait" else "started",
        )
    yield from logged
    # A workflow's clock stands still during local activities, so the attempts' own times are the better ones.
    ended = max([step["ended_at"] or "", *(attempt["ended_at"] for attempt in attempts)])
    for attempt in () if step["reused"] else attempts:
        if attempt.get("retry_in") is not None:
            retry = f"retry {attempt['attempt'] + 1}/{step['max_attempts']} in {spoken(attempt['retry_in'])}"
            yield Event(attempt["ended_at"], path, "retrying", f"{attempt['error']['message']} Will {retry}.")
    if status == "completed" and step["kind"] not in ("log", "if"):
        tries = f", attempt {step['attempts']}" if step["attempts"] > 1 else ""
        items = f", {step['progress']['total']:,} items" if "progress" in step else ""
        yield Event(ended, path, "completed", f"done in {spoken(duration(step))}{tries}{items}")
    elif status == "failed" and (step["continued"] or step["kind"] not in ("if", "parallel")):
        message = step["error"]["message"]
        if step["continued"]:
            yield Event(ended, path, "continued", f"{message} Continued.")
        else:
            yield Event(ended, path, "failed", message)
    elif status in ("skipped", "cancelled"):
        yield Event(ended, path, status, "stopped" if status == "cancelled" else status)


def duration(step: Object) -> float:
    if attempts := step["attempt_history"]:
        return epoch(attempts[-1]["ended_at"]) - epoch(attempts[0]["started_at"])
    return max(0.0, epoch(step["ended_at"]) - epoch(step["started_at"]))


def progress(step: Object, now: float) -> str:
    """A loop's items done and failed, its rate and the time left."""
    counts = step["progress"]
    text = f"{counts['done']:,} of {counts['total']:,} done, {counts['failed']:,} failed"
    elapsed = (epoch(step["ended_at"]) if step["ended_at"] else now) - epoch(step["started_at"])
    if (own := counts["done"] - counts.get("reused", 0)) and elapsed > 0:
        rate = own / elapsed
        text += f", {rate:,.0f}/s" if rate >= 10 else f", {rate:.2g}/s"
        if step["status"] == "running":
            text += f", {spoken(max(1, round((counts['total'] - counts['done']) / rate)))} left"
    return text
