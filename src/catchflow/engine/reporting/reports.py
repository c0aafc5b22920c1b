"""A segment's report, and the fold that makes a run's state of them. Workflows and readers share that fold."""

from typing import Literal

from msgspec import Struct

from catchflow.engine.journal import LooseEnd, StoredStruct
from catchflow.engine.recovery.letters import Letters, Settlement
from catchflow.engine.reporting.needs import Answer, Need
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.summary import Note, Row, Shown, Summary, Totals
from catchflow.engine.start import Origin, Setup
from catchflow.language.errors import Error
from catchflow.language.masking.credentials import Credentials
from catchflow.language.values import Json, from_json

EndStatus = Literal["completed", "completed_with_errors", "failed", "cancelled"]


class Wait(StoredStruct, tag="wait", kw_only=True):
    """There is nothing to do before an answer comes, or before `until`."""

    until: float | None = None
    # The same by the worker's clock, which may differ from Temporal's.
    seconds: float = 0
    summary: str = ""


class GoOn(StoredStruct, tag="go on", kw_only=True):
    """The next steps need a regular activity."""

    summary: str


class Detached(StoredStruct, tag="detached", kw_only=True):
    """A local segment has outlasted its workflow task. It goes on in its worker, and reports by signal."""


class End(StoredStruct, tag="end", kw_only=True):
    """The run has ended."""

    status: EndStatus
    at: float
    # Temporal's id of the execution, from which the ids of its on-error runs are made.
    execution: str
    error: Error | None = None
    output: Parcel | None = None
    shown: Shown | None = None
    # Those that a subflow's caller must know.
    credentials: Credentials = {}
    loose_end: LooseEnd | None = None
    # What becomes of the dead letters that it replayed, or the one that an undelivered alert becomes.
    settlement: Settlement | None = None
    undelivered: Letters | None = None


Next = Wait | GoOn | Detached | End


class Examined(StoredStruct, kw_only=True):
    """What the watcher needs to end a run on its behalf."""

    setup: Setup
    # A `RunRecord`.
    record: Json
    end: End
    slot: str | None
    first_execution: str


class FailedStep(StoredStruct, kw_only=True):
    """A failed step that had no activity of its own, and gets a row in Temporal's UI."""

    kind: str
    path: str
    code: str
    message: str


class Position(Struct, frozen=True, array_like=True):
    """Names a report. Numbers rise over a history."""

    segment: str = ""
    number: int = 0


class Report(StoredStruct, kw_only=True):
    """All that has changed since the last report that went into the history.

    So a heartbeat repeats the one before it, and taking both does no harm.
    """

    position: Position
    # Only in a segment's last report.
    next: Next | None = None
    rows: list[Row] = []
    failed: list[FailedStep] = []
    # They belong at `first_note` and after.
    notes: list[Note] = []
    first_note: int = 0
    totals: Totals | None = None
    input: Shown | None = None
    needs: list[Need] = []
    withdrawn: list[str] = []
    # The needs whose answers are in the journal now.
    settled: list[str] = []
    # A list of `Change`.
    changes: Parcel | None = None
    setup: Setup | None = None


class Piece(StoredStruct, kw_only=True):
    """Part of the JSON of a report that fits no payload."""

    position: Position
    index: int
    count: int
    text: str


class Answers(StoredStruct, kw_only=True):
    """What a workflow has for its run."""

    # By the need's id.
    answers: dict[str, Answer] = {}
    is_cancelled: bool = False
    # The one whose reports it takes.
    segment: str = ""


class Order(Answers, kw_only=True):
    """A segment's argument."""

    # The last report that the workflow has taken.
    after: Position
    history_events: int = 0
    history_bytes: int = 0
    # How many segments in a row were lost before they had got anywhere.
    lost: int = 0
    # The name of a segment whose progress Temporal has thrown away.
    unaccounted: str | None = None
    origin: Origin | None = None


class RunLog:
    """A run's state but for its journal, which is the `changes` of the reports that were taken."""

    def __init__(self) -> None:
        self.setup: Setup | None = None
        self.summary = Summary(totals=Totals())
        self.needs: dict[str, Need] = {}
        self.position = Position()
        self.segment = ""
        # None while a segment is under way, and after one that was lost.
        self.next: Next | None = None
        self._pieces: dict[int, Piece] = {}

    def begin(self, segment: str) -> None:
        """Expect the reports of a new segment. From here on, those of earlier ones come too late."""
        self.segment, self.next, self._pieces = segment, None, {}

    def take(self, report: Report) -> bool:
        """Fold a report in. False if it is stale."""
        if not self._is_news(report.position):
            return False
        summary = self.summary
        self.position, self.next = report.position, report.next
        self.setup = self.setup or report.setup
        for row in report.rows:
            summary.rows[row.path] = row
            if row.is_dropped:
                del summary.rows[row.path]
        if report.notes:
            summary.notes[report.first_note :] = report.notes
        summary.totals, summary.input = report.totals or summary.totals, report.input or summary.input
        self.needs.update((need.id, need) for need in report.needs)
        for need_id in report.settled:
            self.needs.pop(need_id, None)
        return True

    def join(self, piece: Piece) -> Report | None:
        """Take a piece of a report, and return the report once this was its last."""
        if not self._is_news(piece.position):
            return None
        self._pieces = {n: kept for n, kept in self._pieces.items() if kept.position == piece.position}
        self._pieces[piece.index] = piece
        if len(self._pieces) < piece.count:
            return None
        pieces, self._pieces = self._pieces, {}
        return from_json("".join(pieces[n].text for n in range(piece.count)), type=Report)

    def _is_news(self, position: Position) -> bool:
        return (
            bool(self.segment) and position.segment == self.segment and position.number > self.position.number
        )
