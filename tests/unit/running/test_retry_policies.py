import pytest

from catchflow import Flow, Project, Step, StepError
from catchflow.engine.calls.call import StepCall


def waits(retry, method="GET", **failure):
    """The delays between attempts that all fail in the same way."""
    step = Step(http={"url": "http://shop", "method": method}, retry=retry)
    node = Project([Flow(name="f", steps=[step])]).plan("f").flow.steps[0]
    call, attempts, now, found = StepCall.of(node, {}, "run", "f", "step", "salt"), (), 0, []
    failure = {"code": "server_error", "type": "partner", "retryable": True, "status": 503} | failure
    while (outcome := call.failed(attempts, StepError(message="", **failure), now, now)).delay is not None:
        attempts, now = outcome.attempts, now + outcome.delay
        found.append(outcome.delay)
    return found


TIMEOUT = {"code": "timeout", "type": "timeout", "status": None}


@pytest.mark.parametrize(
    ("retry", "failure", "expected"),
    [
        (None, {}, [2, 5, 10]),
        ("none", {}, []),
        ("resend", TIMEOUT, [300, 900, 1800, 3600, 3600]),
        ("resend", {}, []),
        ({"max_attempts": 6}, {}, [2, 5, 10, 10, 10]),
        ({"delays": ["1s", "3s"]}, {}, [1, 3]),
        ({"max_attempts": 6, "initial": 1, "backoff": 3, "max_delay": 20}, {}, [1, 3, 9, 20, 20]),
        ({"max_attempts": 9, "delays": 4, "max_elapsed": 10}, {}, [4, 4]),
        (None, {"status": 404, "retryable": False}, []),
        ({"on": [404]}, {"status": 404, "retryable": False}, [2, 5, 10]),
        ({"except": ["server_error"]}, {}, []),
        ({"on": ["partner"]}, {"critical": True}, []),
        (None, {"retry_after": 7}, [7, 7, 10]),
        (None, {"retry_after": 365 * 86400}, [3600] * 3),
    ],
)
def test_delays(retry, failure, expected):
    assert waits(retry, **failure) == expected


def test_jitter_varies_each_delay_within_its_share():
    found = waits({"max_attempts": 20, "delays": 10, "jitter": "20%"})
    assert len(set(found)) == 19 and all(8 <= delay <= 12 for delay in found)


def test_a_write_in_doubt_is_retried_only_if_it_is_idempotent_or_the_author_said_so():
    doubt = TIMEOUT | {"outcome_unknown": True}
    assert waits(None, "POST", **doubt) == []
    assert waits("standard", "POST", **doubt) == waits(None, "PUT", **doubt) == [2, 5, 10]


def test_notifiers_keep_trying_for_about_a_day():
    assert 23 < sum(waits("deliver", "POST", status=404, retryable=False)) / 3600 < 25
