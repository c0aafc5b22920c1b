"""Flows in YAML or Python that run on Temporal, with failure handling built in."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catchflow.client import Client, connect, run
    from catchflow.language.custom import StepContext, step
    from catchflow.language.errors import CatchflowError, ResumeError, StepError
    from catchflow.language.models import Flow, Step
    from catchflow.language.problems import LoadError
    from catchflow.language.project import Project
    from catchflow.language.settings import Settings

__all__ = [
    "CatchflowError",
    "Client",
    "Flow",
    "LoadError",
    "Project",
    "ResumeError",
    "Settings",
    "Step",
    "StepContext",
    "StepError",
    "connect",
    "run",
    "step",
]

# Imported on first use, so that `catchflow validate` doesn't load Temporal.
_MODULES = {
    "client": ("Client", "connect", "run"),
    "language.custom": ("StepContext", "step"),
    "language.errors": ("CatchflowError", "ResumeError", "StepError"),
    "language.models": ("Flow", "Step"),
    "language.problems": ("LoadError",),
    "language.project": ("Project",),
    "language.settings": ("Settings",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"catchflow.{module}"), name)
    raise AttributeError(f"module 'catchflow' has no attribute {name!r}")
