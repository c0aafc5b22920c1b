import re
import warnings

import pytest

from tests.properties.fuzz import faults
from tests.properties.fuzz_targets import TARGETS

_COUNTS = {"loader": 400, "expressions": 3000, "durations": 3000, "schemas": 500}


@pytest.mark.parametrize("target", TARGETS)
def test_no_input_crashes_or_hangs(target):
    assert list(faults(TARGETS[target], _COUNTS.get(target, 1000))) == []


_TROUBLE = {
    "backtracking": lambda: re.match("(a+)+b", "a" * 100),
    "warning": lambda: warnings.warn("odd", SyntaxWarning, stacklevel=1),
}


def troubled(chance, _):
    yield (name := chance.choice(list(_TROUBLE)))
    _TROUBLE[name]()


def test_a_hang_and_a_warning_are_reported_with_their_inputs():
    found = " ".join(faults(troubled, 2, seed=1, cpu_seconds=0.5))
    assert "hangs for 'backtracking'" in found and "SyntaxWarning('odd')) for 'warning'" in found
