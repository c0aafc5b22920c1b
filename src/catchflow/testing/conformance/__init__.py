"""The tests that every kind of step, notifier and trigger must pass, as base classes for pytest.

They start a Temporal server of their own, and their host policy allows only loopback. For `$SERVER` in a
sample they put the address of your server, or of a relay that breaks the line to it. Each also checks that
the JSON Schema fits the sample, that loading the kind imports no library, and that its package imports only
`catchflow.kinds`.
"""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("kinds", "steps", "network", "triggers")))

from catchflow.testing.conformance.network import NetworkStepTests  # noqa: E402 (after the call above)
from catchflow.testing.conformance.samples import Sample  # noqa: E402
from catchflow.testing.conformance.steps import NotifierTests, StepTests  # noqa: E402
from catchflow.testing.conformance.triggers import TriggerTests  # noqa: E402

__all__ = ["NetworkStepTests", "NotifierTests", "Sample", "StepTests", "TriggerTests"]
