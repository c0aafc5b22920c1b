"""The `flow` step."""

from msgspec.structs import replace

from catchflow.engine import costs, learning
from catchflow.engine.events import inbox
from catchflow.engine.failure import starting_over
from catchflow.engine.failure.locating import worded
from catchflow.engine.frame import Visit
from catchflow.engine.record import rows
from catchflow.engine.reporting.needs import ChildAnswer, ChildNeed
from catchflow.engine.reporting.parcels import Parcel
from catchflow.engine.reporting.summary import Link, LogLine, Repair, Tally
from catchflow.engine.start import Start
from catchflow.engine.stop import Stopped
from catchflow.language.errors import StepError
from catchflow.language.expressions import render
from catchflow.language.masking.credentials import IN_SCOPE
from catchflow.language.plan import Node
from catchflow.language.values import Json, digest


async def perform(visit: Visit) -> Json:
    return await starting_over.with_retries(visit, lambda: _attempt(visit))


async def _attempt(visit: Visit) -> Json:
    entry, frame, run = visit.entry, visit.frame, visit.run
    if entry.halt:
        raise StepError.of(entry.halt)
    while not entry.has_output:
        await _run_child(visit)
    if entry.until:
        # In a flow test, the time that a subflow has skipped passes for its caller too.
        await run.sleep_until(entry.until, frame.stop, visit.path)
    if entry.troubled:
        frame.note_trouble()
    return await visit.output()


async def _run_child(visit: Visit) -> None:
    node, entry, frame, run = visit.node, visit.entry, visit.frame, visit.run
    name = node.body["name"]
    input = run.sized(render(node.body.get("input", {}), frame.scope), f"The input of {name}")
    rows.set_input(visit, input)
    if not entry.need:
        frame.stop.check()
        run.sized(entry.resume, f"The progress of {name}")
        entry.need, entry.write = run.child_id(node.id), True
        entry.resumed_child, entry.child = entry.child if entry.resume else None, entry.need
        visit.touch()
    child = entry.need
    answer = await run.exchange.answer(child, lambda: _need(visit, child, input), frame.stop)
    entry.need = None
    if not isinstance(answer, ChildAnswer) or answer.status == "taken":
        # It never started.
        entry.child = entry.resumed_child
        return
    if answer.tally:
        # A subflow that was resumed counts what its earlier runs cost, which the entry has already.
        entry.spent += max(
            0, answer.tally.cost - costs.of_journal(entry.resume.journal if entry.resume else None)
        )
    entry.resume = entry.resumed_child = None
    if answer.tally:
        _absorb(visit, answer.tally)
    elif answer.status != "started" and _may_write(visit):
        # A subflow that is cancelled or terminated can't say how its writes stand.
        entry.loose_end = "doubt"
    if answer.status == "started":
        run.ledger.note(Link(role="detached", id=child, flow=name))
        entry.output = {"id": child}
    elif answer.output:
        entry.troubled = bool(answer.tally and answer.tally.troubled)
        if answer.output.stored:
            entry.stored = (answer.output.stored, None)
        else:
            entry.output = answer.output.value
    else:
        raise _failure(visit, answer)
    visit.touch()


def _may_write(visit: Visit) -> bool:
    plan = visit.run.plan

    def writes(node: Node) -> bool:
        return (
            any(map(writes, plan.flows[node.body["name"]].nodes())) if node.kind == "flow" else node.is_write
        )

    return writes(visit.node)


def _need(visit: Visit, child: str, input: Json) -> ChildNeed:
    node, entry = visit.node, visit.entry
    handed = learning.for_subflow(visit, input)
    start = Start(
        role="subflow" if node.body.get("wait", True) else "detached",
        salt=digest(visit.frame.salt_of(node, entry)),
        timeout=visit.timeout,
        progress=entry.resume,
        clock=visit.run.totals.clock,
        resumed_from=entry.resumed_child,
        scope=({IN_SCOPE: handed} if handed else {}) | inbox.for_subflow(visit),
    )
    return ChildNeed(id=child, path=visit.path, flow=node.body["name"], parcel=Parcel.of(input), start=start)


def _absorb(visit: Visit, tally: Tally) -> None:
    run = visit.run
    for note in tally.notes:
        if isinstance(note, Repair):
            note.steps = [f"{visit.path}/{path}" for path in note.steps]
        run.ledger.note(
            replace(note, path=f"{visit.path}/{note.path}") if isinstance(note, LogLine) else note
        )
    visit.entry.credentials, visit.entry.loose_end = tally.credentials or None, tally.loose_end
    if run.is_test:
        run.totals.waits += tally.waits
        run.move_clock(tally.clock or 0)
        visit.entry.until = run.now() + tally.skipped


def _failure(visit: Visit, answer: ChildAnswer) -> Exception:
    if error := answer.error:
        # The step that failed stays the error's step; only its path grows.
        path = f"{visit.path}/{error['path']}" if error["path"] else visit.path
        return StepError.of(
            worded({**error, "path": path, "step": error["step"] or visit.node.id}, visit.frame)
        )
    if visit.frame.stop.is_set:
        return Stopped()
    return StepError(answer.status, f"The subflow {visit.entry.child} was {answer.status}.", type="internal")
