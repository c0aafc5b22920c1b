"""Gives steps in a row their first attempts in one activity, a chain.

The chain runs ahead of the workflow's interpreter, which then goes over the same steps and finds their
outcomes in the journal. It does so even if the run is being stopped, or their results would be lost.
"""

from temporalio import workflow

from catchflow.language.calls import StepCall
from catchflow.language.chains import chain_at, names
from catchflow.language.expressions import pruned
from catchflow.language.journal import Entry, Journal, settle
from catchflow.language.plan import Plan
from catchflow.language.stop import Stopped
from catchflow.language.values import size
from catchflow.temporal.protocol import CHAIN, OFFLOAD_BYTES, Chain
from catchflow.workflows.carriers import last_report, start_carrier
from catchflow.workflows.execution import Execution, RunningChain
from catchflow.workflows.frame import Frame


async def start(execution: Execution, call: StepCall, frame: Frame) -> None:
    """Start a chain at this step, if one suits."""
    if call.effect == "read" or execution.concurrent or execution.clock:
        return
    if not (plan := chain_at(execution.plan.flow, call.step)):
        return
    steps = plan.flow.steps
    journal = {node.key: entry for node in steps if (entry := frame.journal.get(node.key))}
    scope = pruned(frame.scope, plan.flow.uses)
    is_fresh = all(entry.keys() <= {"generation", "write"} for entry in journal.values())
    if not is_fresh or size([scope, plan.stored]) > OFFLOAD_BYTES or not workflow.patched("chains"):
        return
    argument = await execution.argument(
        Chain.model_construct(
            run_id=execution.run_id,
            plan=plan.stored,
            facts=execution.facts,
            scope=scope,
            salt=frame.salt,
            prefix=frame.prefix,
            journal=journal,
        )
    )
    frame.stop.check()
    activity_id = execution.new_id(call.path)
    execution.inbox[activity_id] = lambda report: _take(plan, frame, report)
    _take(plan, frame, {call.step: {"sending": True}})
    summary = frame.prefix[-100:] + ", ".join(names(steps))
    handle = start_carrier(CHAIN, argument, activity_id, summary)
    execution.chain = RunningChain(activity_id, call.step, handle)


def _take(plan: Plan, frame: Frame, report: Journal) -> None:
    """Reports repeat each other; an outcome is taken only once."""
    for key, found in report.items():
        entry = frame.journal.setdefault(key, {})
        if "attempts" not in entry:
            settle(entry, found)
            node = plan.flow.by_key[key]
            frame.ledger.foresee(node, frame.prefix + node.id, entry)


async def reach(execution: Execution, call: StepCall, entry: Entry, frame: Frame) -> None:
    """Wait until the chain has gone past this step, or has ended. Raises Stopped."""
    ahead = frame.ledger.ahead
    if chain := execution.chain:
        await workflow.wait_condition(lambda: len(ahead) > 1 or chain.handle.done() or frame.stop.is_set)
        if len(ahead) == 1:
            report = await last_report(chain.handle, frame.stop)
            # Without one, no worker has begun it.
            execution.inbox.pop(chain.activity_id)({chain.first_step: {}} if report is None else report)
            execution.chain = None
    del ahead[call.step]
    if frame.stop.is_set and not ("attempts" in entry or "sending" in entry):
        raise Stopped
