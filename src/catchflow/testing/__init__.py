"""Flow tests: cases that run on the real engine, with mocked steps and skipped waits.

Put `pytest_plugins = ["catchflow.testing"]` in conftest.py for the `run_flow` fixture.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catchflow.testing.fixtures import Outcome, run_flow

__all__ = ["Outcome", "run_flow"]

pytest_plugins = ["catchflow.testing.fixtures"]


def __getattr__(name: str) -> Any:
    """Import the fixtures on first use, since `catchflow test` works without pytest."""
    if name not in __all__:
        raise AttributeError(f"module 'catchflow.testing' has no attribute {name!r}")
    return getattr(import_module("catchflow.testing.fixtures"), name)
