"""Step kinds that do I/O. Each is a model here and a `perform` function in `activities/<kind>.py`."""

from catchflow.language.kinds.action import Action
from catchflow.language.kinds.amqp import Amqp
from catchflow.language.kinds.call import Call
from catchflow.language.kinds.http import Http

__all__ = ["ACTIONS", "Action", "Amqp", "Call", "Http"]

ACTIONS: dict[str, type[Action]] = {"http": Http, "amqp": Amqp, "call": Call}
