"""The rules of the state that holds a project's variables."""

from catchflow.language.values import size
from catchflow.language.variables import MAX_TOTAL_BYTES, MAX_VARIABLES
from catchflow.workflows.shared_state.variables import REMEMBERED_CHANGES, Variables

NOW = 1_800_000_000.123


def test_at_the_limit_of_their_number_only_expired_ones_make_room():
    state = Variables()
    for number in range(MAX_VARIABLES):
        assert state.set(NOW, f"v{number}", 1, "run", f"k{number}", None if number else 10) is None
    assert state.set(NOW, "more", 1, "run", "more", None) == "number"
    assert state.set(NOW, "v1", 2, "run", "changed", None) is None
    assert state.set(NOW + 10, "more", 1, "run", "more", None) is None
    assert (state.get(NOW + 10, "more").value, state.get(NOW + 10, "v0")) == (1, None)


def test_the_fullest_state_fits_one_of_temporals_payloads():
    state, value = Variables(), "x" * (MAX_TOTAL_BYTES // MAX_VARIABLES - 20)
    for number in range(2 * REMEMBERED_CHANGES):
        assert state.set(NOW, f"{number % MAX_VARIABLES:04}", value, "run", f"{number:016}", 60.001) is None
    assert state.used_bytes > 0.97 * MAX_TOTAL_BYTES and size(state.model_dump()) < 1_500_000


def test_a_delete_that_comes_again_gives_its_first_answer_and_removes_nothing():
    state = Variables()
    state.set(NOW, "a", 1, "run", "first", None)
    assert state.delete(NOW, "a", "delete")
    state.set(NOW, "a", 2, "run", "second", None)
    assert state.delete(NOW, "a", "delete") and state.get(NOW, "a").value == 2


def test_its_workflow_ends_only_when_no_value_is_left_and_no_resume_is_likely():
    state, day = Variables(), 86400
    state.set(NOW, "a", 1, "run", "key", 100 * day)
    assert not state.is_blank(NOW + 99 * day)
    state.delete(NOW + 99 * day, "a", "delete")
    assert [state.is_blank(NOW + days * day) for days in (100, 130)] == [False, True]
