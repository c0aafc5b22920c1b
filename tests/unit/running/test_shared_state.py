from datetime import UTC, datetime

from catchflow.workflows.shared_state.circuit import Circuit
from catchflow.workflows.shared_state.credits import Credits
from catchflow.workflows.shared_state.penalties import Penalties, points
from catchflow.workflows.shared_state.rate import Rate


def test_a_trial_that_never_reports_is_replaced_and_a_late_success_closes_nothing():
    circuit = Circuit()
    circuit.failed(0, limit=1, reset_after=60, is_trial=False, message="down")
    circuit.answered(1, is_trial=False)
    assert [circuit.trial(now, timeout=10) for now in (59, 60, 65, 70)] == [False, True, False, True]


def test_turns_are_evenly_spaced_and_distant_ones_are_put_off_in_order():
    rate = Rate()
    turns = [rate.reserve(100, interval=1) for _ in range(5)]
    assert [(turn["granted"], turn["wait"]) for turn in turns] == [
        (True, 0),
        (True, 1),
        (True, 2),
        (False, 2),
        (False, 3),
    ]


def test_the_allowance_renews_each_period_and_top_ups_carry_over():
    credits, day = Credits(), datetime(2027, 1, 1, tzinfo=UTC).timestamp()

    def paid(now):
        return sum(not credits.charge(now, "run", 0.1, None, limit=0.3, period="day") for _ in range(9))

    assert paid(day) == 3
    credits.top_up(day, 0.2)
    assert (paid(day + 86400), paid(day + 2 * 86400)) == (5, 3)


def test_points_lapse_and_only_the_first_past_the_limit_pauses():
    penalties = Penalties()
    assert [penalties.add(now, 1, pause_after=3) for now in (0, 10, 4000, 4001, 4002, 4003)] == [None] * 4 + [
        3,
        None,
    ]
    assert (points(penalties.lapses, 4003), points(penalties.lapses, 8000), penalties.paused) == (4, 0, True)
