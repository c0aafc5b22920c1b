"""How a run's record shows what people have done to it."""

from catchflow.engine.record.shapes import RepairRecord
from catchflow.engine.reporting.summary import Repair
from catchflow.language.wording import listed

_VERBS = {"resume": "Resumed", "replay": "Replayed", "retry_now": "Ended the wait to retry"}


def repair_record(repair: Repair) -> RepairRecord:
    return {
        "action": repair.action,
        "by": repair.by,
        "at": repair.at,
        "comment": repair.comment,
        "steps": repair.steps,
        "input": repair.input,
        "skipped": repair.skipped,
        "outputs": repair.outputs,
        "summary": _summary(repair),
    }


def _summary(repair: Repair) -> str:
    what = _VERBS[repair.action]
    if repair.steps:
        what += f"{'' if repair.action == 'retry_now' else ' from'} {listed(repair.steps)}"
    changes = {"changed": repair.input, "skipped": repair.skipped, "gave the output of": repair.outputs}
    return "; ".join([what, *(f"{verb} {listed(names)}" for verb, names in changes.items() if names)])
