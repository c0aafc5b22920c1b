"""Keeps a run's summary, and knows which parts of it have yet to be reported."""

from collections import Counter
from math import inf

from catchflow.engine.journal import AttemptRecord
from catchflow.engine.reporting.reports import FailedStep
from catchflow.engine.reporting.summary import Link, LogLine, Note, Row, Summary

MAX_LOG_LINES = 2000
MAX_LINKS = 200
# Each loop limits its own errors, and each decision took a person.
_MOST_NOTES = {"LogLine": MAX_LOG_LINES, "ItemError": inf, "Decided": inf}
# A loop of thousands of failures must not have thousands of rows in Temporal's UI.
_MAX_FAILURES_SHOWN = 20


class Ledger:
    """Changes a run's summary, and tracks what has changed since the last report."""

    def __init__(self, summary: Summary, is_reported: bool) -> None:
        self.summary, self.totals, self.is_reported = summary, summary.totals, is_reported
        self.changed_rows: dict[str, Row] = {} if is_reported else dict(summary.rows)
        self.first_new_note = len(summary.notes) if is_reported else 0
        self.is_input_changed = not is_reported
        self.failed: list[FailedStep] = []
        self._kept = Counter(map(_kind, summary.notes))

    def put(self, row: Row) -> Row:
        """Add a row, or note that it has changed."""
        self.summary.rows[row.path] = self.changed_rows[row.path] = row
        return row

    def drop(self, path: str) -> None:
        row = self.changed_rows[path] = self.summary.rows.pop(path)
        row.is_dropped = True

    def note(self, note: Note) -> None:
        """Add a note, unless there are too many of its kind."""
        kind = _kind(note)
        if self._kept[kind] < _MOST_NOTES.get(kind, MAX_LINKS):
            self._kept[kind] += 1
            self.summary.notes.append(note)
        elif isinstance(note, LogLine):
            self.totals.lines_dropped += 1

    def count(self, what: str, times: int = 1) -> None:
        self.totals.counts[what] = self.totals.counts.get(what, 0) + times

    def count_retries(self, attempts: tuple[AttemptRecord, ...]) -> None:
        if len(attempts) > 1:
            self.count("retried")
            self.count("recovered", not attempts[-1]["error"])

    def count_attempts(self, attempts: tuple[AttemptRecord, ...]) -> None:
        self.count_retries(attempts)
        for made in attempts:
            if made["error"] and made["error"]["type"] == "timeout":
                self.count("timeouts")

    def show_failure(self, step: FailedStep) -> None:
        """Give a failed step a row in Temporal's UI, up to a limit."""
        self.totals.failures_shown += 1
        if not self.is_hiding_failures:
            self.failed.append(step)

    @property
    def is_hiding_failures(self) -> bool:
        return self.totals.failures_shown > _MAX_FAILURES_SHOWN

    def clear(self) -> None:
        """Forget the changes so far, which have been reported."""
        self.changed_rows, self.failed, self.is_input_changed = {}, [], False
        self.first_new_note = len(self.summary.notes)


def failures_in(counts: dict[str, int]) -> list[tuple[str, str, int]]:
    """From a run's `counts`: each step and code that failed, handled or not, and how often."""
    keys = ((key.split(" ", 2), count) for key, count in counts.items())
    return [(words[1], words[2], count) for words, count in keys if len(words) == 3 and words[0] == "failed"]


def _kind(note: Note) -> str:
    return note.role if isinstance(note, Link) else type(note).__name__
