"""A case's variables. They follow the rules of the real ones, and are kept in memory."""

import time

from catchflow.language.errors import CatchflowError
from catchflow.language.values import Json, Object
from catchflow.language.variables import check_variable
from catchflow.workflows.shared_state.variables import Variables


class CaseVariables:
    """The variables of one case. `skipped` is the time that its waits have added to the clock."""

    def __init__(self, given: Object) -> None:
        self._state = Variables()
        # The seconds of waiting that the run has skipped, which count towards a `ttl`.
        self.skipped = 0.0
        for name, value in given.items():
            check_variable(name, value)
            if self._state.set(time.time(), name, value, by="test", key=f"given {name}", ttl=None):
                raise CatchflowError("the case has more variables than a project may have")

    async def ask(self, operation: str, **arguments: Json) -> Json:
        return getattr(self._state, operation)(time.time() + self.skipped, **arguments)

    def values(self) -> Object:
        return {name: held.value for name, held in self._state.listed(time.time() + self.skipped, "").items()}
