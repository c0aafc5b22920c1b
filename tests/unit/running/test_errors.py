"""What a custom step passes to StepError is recorded with the types that the manual gives."""

from datetime import timedelta
from http import HTTPStatus

import pytest

from catchflow import StepError


@pytest.mark.parametrize(
    ("given", "recorded"),
    [("404", 404), (HTTPStatus.GONE, 410), ("teapot", None), (float("nan"), None), ([], None)],
)
def test_a_status_is_a_plain_integer_or_null(given, recorded):
    status = StepError("no", "No.", status=given).error["status"]
    assert (status, type(status)) == (recorded, type(recorded))


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("5", 5), (timedelta(minutes=1), 60), (-1, 0), ("soon", None), (float("nan"), None)],
)
def test_retry_after_is_seconds_or_nothing(given, seconds):
    assert StepError("no", "No.", retry_after=given).retry_after == seconds


def test_flags_are_booleans_and_words_are_text():
    error = StepError("no", "No.", retryable=1, outcome_unknown=None, suggestion=ValueError("Wait.")).error
    assert error["retryable"] is True and error["outcome_unknown"] is False
    assert error["suggestion"] == "Wait."
