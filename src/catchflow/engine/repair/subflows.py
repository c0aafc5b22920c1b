"""What a correction means for a subflow. There too, only what has used a changed value starts over."""

from typing import TYPE_CHECKING

from msgspec import UNSET, structs

from catchflow.engine.journal import Progress, State
from catchflow.engine.repair.comparison import Comparison
from catchflow.engine.repair.instructions import (
    Instructions,
)
from catchflow.engine.repair.levels import is_awaited_subflow
from catchflow.language.plan import Node
from catchflow.language.schemas import with_defaults

if TYPE_CHECKING:
    from catchflow.engine.repair.revision import Revision


async def revise(outer: "Revision", node: Node, below: Instructions) -> bool:
    """Revise a subflow, and return whether its output may be another."""
    written, entry = node.body.get("input", {}), outer.entry(node)
    outer.foresee(written, node.id)
    if not (is_outdated := outer.values.differs(written)) and not below:
        return False
    is_pending = not entry.child or (entry.resume and entry.resumed_child in (None, entry.child))
    recorded = None if is_pending or not entry.child else await outer.findings.load_state(entry.child)
    if not is_awaited_subflow(node) or not (recorded or is_pending or entry.resume):
        outer.refuse(below, f"Temporal no longer has the run of {node.id}")
        await outer.start_over(node)
        return True
    progress = entry.resume or Progress(run={}, salt="", journal={})
    plan = outer.level.state.plan.of(node.body["name"])
    state = recorded or State(run=progress.run, salt=progress.salt, journal=progress.journal, plan=plan)
    (values := Comparison()).bind("input", written, outer.values)
    if input := values.known.get("input"):
        values.put("input", input.map(lambda given: with_defaults(given, state.plan.flow.inputs)))
    level = outer.level.of_subflow(node, state)
    revision = outer.below(level, values, below, asks_again=is_outdated)
    revised = await revision.of_run()
    if entry.has_output and not (revision.is_material or revision.returns_anew):
        return False
    if recorded and entry.child:
        outer.findings.subflows[entry.child] = revised
        outer.put(node.key, structs.replace(entry, output=UNSET, stored=None))
    elif revised.journal:
        outer.put(node.key, structs.replace(entry, resume=structs.replace(progress, journal=revised.journal)))
    outer.changes, outer.is_material = outer.changes + 1, outer.is_material or revision.is_material
    outer.follow(node, revision)
    return revision.returns_anew
