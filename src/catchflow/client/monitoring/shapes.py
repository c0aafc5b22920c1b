"""The statistics of a period, as `catchflow stats --json` prints them and the dashboard shows them."""

from typing import TypedDict


class Outcomes(TypedDict):
    """How many runs ended, and how."""

    runs: int
    completed: int
    completed_with_errors: int
    failed: int
    cancelled: int
    # None if there were no runs.
    error_rate: float | None


class IntervalOutcomes(Outcomes):
    """The outcomes of the runs that ended in the interval that begins `at`."""

    at: str


class FailureCounts(TypedDict):
    """How many runs a code or step has affected, and how often it failed in them."""

    runs: int
    failures: int


class CodeFailures(FailureCounts):
    """The failures with one error code."""

    code: str


class StepFailures(FailureCounts):
    """The failures of one step."""

    flow: str
    step: str


class Retries(TypedDict):
    """How many steps were retried, and how many of them then succeeded."""

    retried: int
    recovered: int
    rate: float | None


class CutOff(TypedDict):
    """How many of a period's runs were read, when that is not all of them."""

    read: int
    total: int


class Figures(Outcomes):
    """A period's outcomes, its error rate over time, what failed most, and how retries helped."""

    since: str
    until: str
    flow: str | None
    cut_off: CutOff | None
    # The seconds that each entry of `over_time` covers.
    interval: int
    over_time: list[IntervalOutcomes]
    codes: list[CodeFailures]
    steps: list[StepFailures]
    retries: Retries
