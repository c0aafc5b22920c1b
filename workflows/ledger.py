"""The account that a run, or one item of a loop, keeps of its steps."""

from collections import Counter
from collections.abc import Callable

from catchflow.language.calls import masked
from catchflow.language.credentials import ALL_SECRET, Credentials, mask, mask_error, of_output, preview
from catchflow.language.durations import epoch, timestamp
from catchflow.language.errors import Error
from catchflow.language.journal import Entry
from catchflow.language.plan import Node
from catchflow.language.redaction import REDACTED
from catchflow.language.values import Object

MAX_LOG_LINES = 2000
MAX_LINKS = 200
_PREVIEW_BYTES = 4000
_ALL_PREVIEWS_BYTES = 400_000


class Ledger:
    def __init__(self) -> None:
        self.rows: list[Object] = []
        # By key, rows for the steps that a chain has reached and the interpreter has not yet passed.
        self.ahead: dict[str, Object] = {}
        self.log: list[Object] = []
        self.lines_dropped = 0
        self.credentials: Credentials = {}
        # Steps and items that ran, and those among them that failed and were passed over.
        self.ran = 0
        self.handled = 0
        # Whether any failure was passed over: here, in a subflow, or in the run that this one resumes.
        self.has_errors = False
        # By "failed STEP CODE", "timeouts", "retried" (steps that needed more attempts) and "recovered" (and succeeded).
        self.counts: Counter[str] = Counter()
        # `{id, flow}` of on-error runs started below this run, and of subflows that it didn't wait for.
        self.on_failure: list[Object] = []
        self.detached: list[Object] = []
        self.cleanup_errors: list[Error] = []
        # Why the run's alert was not sent at once.
        self.held_alert: str | None = None
        self.max_errors: int | None = None
        self.on_over_budget: Callable[[Error | None], None] = lambda _: None

    @property
    def allowance(self) -> int | None:
        return None if self.max_errors is None else self.max_errors - self.handled

    def begin(self, node: Node, path: str, now: float) -> Object:
        row = {"node": node, "path": path, "status": "running", "started": now}
        self.rows.append(row)
        return row

    def foresee(self, node: Node, path: str, entry: Entry) -> None:
        """It reads no clock, since the last news of a terminated run is taken outside its workflow."""
        ends = (row["ended"] for row in self.ahead.values() if "ended" in row)
        started = max(ends, default=self.rows[-1]["started"])
        self.ahead[node.key] = {
            "node": node,
            "path": path,
            "status": "running",
            "started": started,
            "entry": entry,
        }
        if "output" in entry:
            ended = epoch(entry["attempts"][-1]["ended_at"])
            self.ahead[node.key].update(status="completed", output=entry["output"], ended=ended)

    def count_handled(self, error: Error | None) -> None:
        self.has_errors = True
        self.handled += 1
        if self.max_errors is not None and self.handled > self.max_errors:
            self.on_over_budget(error)

    def count_attempts(self, attempts: list[Object]) -> None:
        if len(attempts) > 1:
            self.counts.update(retried=1, recovered=int(not attempts[-1]["error"]))
        for attempt in attempts:
            if attempt["error"] and attempt["error"]["type"] == "timeout":
                self.counts["timeouts"] += 1

    def write(self, line: Object) -> None:
        if len(self.log) < MAX_LOG_LINES:
            self.log.append(line)
        else:
            self.lines_dropped += 1

    def tally(self) -> Object:
        """What the ledger above needs to know. Empty for an item that simply succeeded."""
        facts = {
            "handled": self.has_errors,
            "counts": self.counts,
            "log": self.log,
            "on_failure": self.on_failure,
            "detached": self.detached,
            "cleanup_errors": self.cleanup_errors,
        }
        return {name: value for name, value in facts.items() if value}

    def absorb(self, tally: Object) -> None:
        self.has_errors |= tally.get("handled", False)
        self.counts.update(tally.get("counts", {}))
        for line in tally.get("log", ()):
            self.write(line)
        for name in ("on_failure", "detached", "cleanup_errors"):
            links: list[Object] = getattr(self, name)
            links += tally.get(name, [])[: max(0, MAX_LINKS - len(links))]

    def account(self) -> Object:
        """This ledger's part of the run's record."""
        ahead = dict(self.ahead)
        rows = [*(row | ahead.pop(row["node"].key, {}) for row in self.rows), *ahead.values()]
        known = dict(self.credentials)
        for row in self.ahead.values():
            known |= of_output(row["node"].kind, row.get("output"), row["node"].secret, known)
        limit = min(_PREVIEW_BYTES, _ALL_PREVIEWS_BYTES // (2 * len(rows) or 1))
        return {
            "steps": [_step(row, limit, known) for row in rows],
            "on_failure": [handler | {"status": "running"} for handler in self.on_failure],
            "cleanup_errors": [mask_error(error, known) for error in self.cleanup_errors],
            "held_alert": self.held_alert,
            "detached": self.detached,
            "log": self.log,
            "log_lines_dropped": self.lines_dropped,
            "counts": dict(self.counts),
        }


def _with_masked_error(holder: Object, known: Credentials) -> Object:
    return holder | {"error": mask_error(holder["error"], known)} if holder.get("error") else holder


def _step(row: Object, limit: int, known: Credentials) -> Object:
    node, entry = row["node"], row.get("entry", {})
    attempts = [_with_masked_error(attempt, known) for attempt in entry.get("attempts", [])]
    is_secret = (node.secret or ALL_SECRET in known) and row.get("output") is not None
    step = {
        "id": node.id,
        "name": node.name,
        "kind": node.kind,
        "path": row["path"],
        "status": row["status"],
        "continued": row.get("continued", False),
        "reused": entry.get("reused", False),
        "attempts": len(attempts) or int(row["status"] != "skipped" and not node.effect),
        "max_attempts": node.retry.max_attempts if node.retry else 1,
        "attempt_history": attempts,
        "error": row.get("error") and mask_error(row["error"], known),
        "input": preview(masked(node.kind, row.get("input")), known, limit),
        "output": REDACTED if is_secret else preview(row.get("output"), known, limit),
        "started_at": timestamp(row["started"]),
        "ended_at": timestamp(row["ended"]) if "ended" in row else None,
    }
    extras = {
        "child": entry.get("child"),
        "activity": entry.get("activity"),
        "progress": row.get("progress"),
        "failures": [
            _with_masked_error(failure, known) | {"item": mask(failure["item"], known)}
            for failure in row.get("failures", ())
        ],
        "compensated": entry.get("undo", {}).get("done"),
        "sending": entry.get("sending"),
    }
    return step | {name: value for name, value in extras.items() if value}
