import pytest

from tests.properties import fuzz


@pytest.mark.parametrize(
    ("target", "count"), [(fuzz.loader, 400), (fuzz.expressions, 3000), (fuzz.durations, 3000)]
)
def test_no_input_crashes_or_hangs(target, count, tmp_path):
    assert fuzz.faults(target, count, "", tmp_path) == []
