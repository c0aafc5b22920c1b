"""Where the engine imports `Effect` from."""

from catchflow.language.kinds.contract import Effect

__all__ = ["Effect"]
