"""Runs the interpreter inside a batch activity, so that steps and error rules are written once."""

import time

from catchflow.activities.batch import Act
from catchflow.language.calls import StepCall
from catchflow.language.journal import Entry, Item
from catchflow.language.plan import FlowPlan, Node
from catchflow.language.stop import Stop
from catchflow.language.values import Json, Object
from catchflow.temporal.protocol import Load
from catchflow.workflows.frame import Frame
from catchflow.workflows.interpreter import Interpreter


class _BatchHost:
    now = staticmethod(time.time)

    def __init__(self, load: Load, act: Act) -> None:
        self.run_id, self.max_bytes, self._act = load.run_id, load.facts.max_bytes, act

    async def act(self, call: StepCall, entry: Entry, frame: Frame) -> None:
        await self._act(call, entry)

    async def control(self, node: Node, frame: Frame, row: Object) -> Json:
        raise AssertionError(f"a loop with a {node.kind} step is not batched")

    async def undo_items(self, node: Node, frame: Frame) -> None:
        await self.control(node, frame, {})


async def run_item(flow: FlowPlan, load: Load, index: str, item: Item, act: Act, stop: Stop) -> None:
    await Interpreter(flow, _BatchHost(load, act)).item(load.job, index, load.values[index], item, stop)
