"""Which steps suit a local segment, and which a regular one may reach. The latter name its row in Temporal's UI."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from catchflow.engine.calls.call import StepCall
from catchflow.engine.frame import Visit
from catchflow.engine.state import RunState
from catchflow.language.kinds import ACTIONS
from catchflow.language.plan import INCLUDED_HANDLER, Node

_ENDS_A_SEGMENT = ("wait", "wait_for", "approval", "flow", "temporal")
_SUMMARY_LENGTH = 200
_LOCAL_TIMEOUT_SECONDS = 30


def suits_local_segment(call: StepCall, run: RunState) -> bool:
    """Whether a call may be made in a local segment.

    Temporal repeats a local segment whose workflow task is lost, so its calls must bear repeating.

    A flow with writes needs a regular segment anyway, so its reads wait for that one.
    """
    if call.timeout(1) > _LOCAL_TIMEOUT_SECONDS:
        return False
    if not call.is_write:
        return not run.flow.writes
    return (
        # A user's flow may take that name, but is then also its plan's key.
        run.flow.name == INCLUDED_HANDLER != run.plan.root
        and call.kind in ACTIONS
        and ACTIONS[call.kind].has_delivery_id
        # A repeated segment would read the clock again, and so change that id.
        and not call.occasion
        # Its policy would send it again after a lost worker too.
        and call.lost((), 0).delay is not None
    )


def stretch(visit: Visit) -> list[str]:
    """The ids of the steps with I/O from this one to the next wait, approval or subflow. A loop counts as one."""
    flow, key = visit.run.flow, visit.frame.at[0] if visit.frame.item else visit.node.key
    if key not in flow.stretches:
        onward = dropwhile(lambda node: node.key != key, _in_order([*flow.steps, *flow.finally_]))
        nodes = takewhile(lambda node: node.kind not in _ENDS_A_SEGMENT, onward)
        names = [node.id for node in nodes if node.effect or node.is_loop]
        # A rule's steps and compensation are not in the usual order of things.
        flow.stretches[key] = names[:50] or [flow.by_key[key].id]
    return flow.stretches[key]


def summary_of(visit: Visit) -> str:
    """The name of the segment that begins with this step, for Temporal's UI."""
    names = ", ".join(stretch(visit))
    return names if len(names) <= _SUMMARY_LENGTH else f"{names[:_SUMMARY_LENGTH].rpartition(', ')[0]}, …"


def _in_order(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for block in () if node.is_loop else node.blocks.values():
            yield from _in_order(block)
