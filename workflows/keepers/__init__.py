"""The kinds of shared state. Each is a model whose methods are its operations, and a stored format."""

from catchflow.workflows.keepers.alerts import Alerts
from catchflow.workflows.keepers.circuit import Circuit
from catchflow.workflows.keepers.credits import Credits
from catchflow.workflows.keepers.kept import Kept
from catchflow.workflows.keepers.penalties import Penalties
from catchflow.workflows.keepers.rate import Rate
from catchflow.workflows.keepers.slots import Slots

__all__ = ["KINDS", "Kept"]

KINDS: dict[str, type[Kept]] = {
    "alerts": Alerts,
    "circuit": Circuit,
    "credits": Credits,
    "penalties": Penalties,
    "rate": Rate,
    "slots": Slots,
}
