"""The kinds of shared state. Each is a model whose methods are its operations, and a stored format."""

from catchflow.workflows.shared_state.alerts import Alerts
from catchflow.workflows.shared_state.circuit import Circuit
from catchflow.workflows.shared_state.contract import StateKind
from catchflow.workflows.shared_state.credits import Credits
from catchflow.workflows.shared_state.penalties import Penalties
from catchflow.workflows.shared_state.rate import Rate
from catchflow.workflows.shared_state.silence import Silence
from catchflow.workflows.shared_state.slots import Slots
from catchflow.workflows.shared_state.variables import Variables

__all__ = ["KINDS", "StateKind"]

KINDS: dict[str, type[StateKind]] = {
    "alerts": Alerts,
    "circuit": Circuit,
    "credits": Credits,
    "penalties": Penalties,
    "rate": Rate,
    "silence": Silence,
    "slots": Slots,
    "variables": Variables,
}
