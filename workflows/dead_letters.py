"""The holder of up to 500 dead letters. Its argument and its signals say all, so clients read it without a worker."""

from temporalio import workflow

from catchflow.language.values import Object
from catchflow.temporal.protocol import DEAD_LETTERS, SETTLE


@workflow.defn(name=DEAD_LETTERS, sandboxed=False)
class DeadLetterHolder:
    """Holds dead letters. It stays open until the last has left, and so outlasts Temporal's retention."""

    @workflow.init
    def __init__(self, held: Object) -> None:
        self._left = set(held["letters"])

    @workflow.signal(name=SETTLE)
    def settle(self, settlement: Object) -> None:
        self._left -= {index for index, letter in settlement["letters"].items() if letter is None}

    @workflow.run
    async def run(self, held: Object) -> None:
        await workflow.wait_condition(lambda: not self._left)
