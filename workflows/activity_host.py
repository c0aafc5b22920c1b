"""Runs the interpreter inside a batch or a chain, so that steps and error rules are written once."""

import time

from catchflow.activities.carrier import Act
from catchflow.language.calls import StepCall
from catchflow.language.journal import Entry, Item
from catchflow.language.plan import FlowPlan, Node, stored_plan
from catchflow.language.stop import Stop
from catchflow.language.values import Json, Object
from catchflow.temporal.protocol import Chain, Load
from catchflow.workflows.frame import Frame
from catchflow.workflows.interpreter import Interpreter
from catchflow.workflows.ledger import Ledger


class _ActivityHost:
    now = staticmethod(time.time)

    def __init__(self, work: Load | Chain, act: Act) -> None:
        self.run_id, self.max_bytes, self._act = work.run_id, work.facts.max_bytes, act

    async def act(self, call: StepCall, entry: Entry, frame: Frame) -> None:
        await self._act(call, entry)

    async def control(self, node: Node, frame: Frame, row: Object) -> Json:
        raise AssertionError(f"a {node.kind} step never runs in an activity")

    async def undo_items(self, node: Node, frame: Frame) -> None:
        await self.control(node, frame, {})


async def run_item(flow: FlowPlan, load: Load, index: str, item: Item, act: Act, stop: Stop) -> None:
    await Interpreter(flow, _ActivityHost(load, act)).item(load.job, index, load.values[index], item, stop)


async def run_steps(chain: Chain, act: Act, stop: Stop) -> None:
    flow = stored_plan(chain.plan).flow
    frame = Frame(chain.scope, chain.journal, Ledger(), stop, chain.salt, chain.prefix)
    await Interpreter(flow, _ActivityHost(chain, act)).block(flow.steps, frame)
