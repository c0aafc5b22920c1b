"""Flows in YAML or Python that run on Temporal, with failure handling built in."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from catchflow.client import Client, connect, run
    from catchflow.language.errors import CatchflowError, ResumeError, StepError
    from catchflow.language.loading.problems import LoadError
    from catchflow.language.loading.project import Project
    from catchflow.language.models.custom import StepContext, step
    from catchflow.models import Flow, Settings, Step
    from catchflow.storage.sdk_converter import data_converter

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
    "data_converter",
    "run",
    "step",
]

# Imported on first use, so that `catchflow validate` doesn't load Temporal.
_MODULES = {
    "client": ("Client", "connect", "run"),
    "language.models.custom": ("StepContext", "step"),
    "language.errors": ("CatchflowError", "ResumeError", "StepError"),
    "language.models.flows": ("Flow", "Step"),
    "language.loading.problems": ("LoadError",),
    "language.loading.project": ("Project",),
    "language.models.settings": ("Settings",),
    "storage.sdk_converter": ("data_converter",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"catchflow.{module}"), name)
    raise AttributeError(f"module 'catchflow' has no attribute {name!r}")
