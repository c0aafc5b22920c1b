"""The types of what the client returns of incidents. They are plain dicts, and also describe the HTTP API's answers."""

from typing import Literal

# pydantic can't read typing's own before Python 3.12.
from typing_extensions import TypedDict

from catchflow.language.values import Json


class Member(TypedDict):
    """One failure of an incident. A `workflow` is a watched one, which somebody wrote by hand."""

    id: str
    kind: Literal["run", "dead_letter", "workflow"]
    at: str


class Sample(Member):
    """One failure of an incident, with its error."""

    message: str
    suggestion: str | None
    # The other system's answer.
    body: Json


class Incident(TypedDict):
    """The unresolved failures that have one cause.

    `count` is its `runs`, `dead_letters` and watched `workflows` together.
    """

    id: str
    flow: str
    step: str | None
    code: str
    status: int | None
    host: str | None
    count: int
    runs: int
    dead_letters: int
    workflows: int
    first: str
    last: str
    # When Temporal drops the first of those that no object store keeps.
    expires_at: str | None
    # The newest failure. Only the first 50 incidents of a list have one.
    sample: Sample | None


class IncidentDetails(Incident):
    """An incident with its newest failures."""

    # Newest first.
    members: list[Member]


class Dismissed(TypedDict):
    """The result of a dismissal.

    `id` is the incident's or the run's. Its `dead_letters` were discarded, and `refusals` say why some stay.
    """

    id: str
    by: str
    at: str
    comment: str
    runs: int
    dead_letters: int
    refusals: list[str]


class Started(TypedDict):
    """A run that the resume of an incident has started.

    `id` is the new run. `source` is the run that it resumes, or the holder of the dead letters that it
    replays.
    """

    id: str
    source: str
    count: int


class LeftOut(TypedDict):
    """A run, or a holder's dead letters, that the resume of an incident did not start, and why."""

    source: str
    count: int
    reason: str
    # If it only lacks consent: the writes that it would send again or leave behind, and the consent to exactly those.
    in_doubt: list[str]
    repeated: list[str]
    stranded: list[str]
    consent: str | None


class IncidentResume(TypedDict):
    """How far the resume of an incident has come. Its `trial` is the run that goes first."""

    incident: str
    state: Literal["trying", "resuming", "done", "stopped"]
    # Why it has stopped.
    reason: str | None
    # Who asked for it, and when.
    by: str
    at: str
    count: int
    trial: str | None
    started: list[Started]
    left_out: list[LeftOut]
