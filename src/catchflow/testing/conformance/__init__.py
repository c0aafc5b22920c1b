"""The tests that every kind of step, notifier and trigger must pass, as base classes for pytest."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("kinds", "steps", "network", "triggers")))

from catchflow.testing.conformance.network import NetworkStepTests  # noqa: E402 (after the call above)
from catchflow.testing.conformance.samples import Sample  # noqa: E402
from catchflow.testing.conformance.steps import NotifierTests, StepTests  # noqa: E402
from catchflow.testing.conformance.triggers import TriggerTests  # noqa: E402

__all__ = ["NetworkStepTests", "NotifierTests", "Sample", "StepTests", "TriggerTests"]
