"""The `for_each` step: which items run, when the loop gives up, and what it returns."""

from collections import Counter

from catchflow.language.errors import Error, StepError, invalid_input, is_fatal
from catchflow.language.expressions import pruned, render, uses_of
from catchflow.language.journal import Entry, Item, Job, afresh, is_troubled
from catchflow.language.models import MAX_CONCURRENCY
from catchflow.language.plan import Node
from catchflow.language.stop import Stop
from catchflow.language.values import Json, Object, bounded, digest, kind_of
from catchflow.workflows import dead_letters, slots
from catchflow.workflows.execution import Execution
from catchflow.workflows.frame import Frame
from catchflow.workflows.lanes import Lanes

MAX_ITEMS = 1_000_000
# The record lists this many failed items. Later ones also go without the bulky parts of their errors.
_DETAILED_FAILURES = 100


async def for_each(execution: Execution, node: Node, frame: Frame, row: Object) -> Json:
    values = render(node.body["items"], frame.scope)
    if not isinstance(values, list):
        message = f"`for_each` wants a list, but `{node.body['items']}` is {kind_of(values)}."
        raise StepError("expression_error", message, type="data")
    if len(values) > MAX_ITEMS:
        raise StepError("too_large", f"A loop takes {MAX_ITEMS:,} items at most.", type="resource")
    entry = frame.entry(node)
    fingerprint = digest(values)
    if entry.get("items") and entry.get("digest", fingerprint) != fingerprint:
        raise StepError(
            "list_changed",
            f"The list of {node.id} differs from the one that its finished items came from.",
            type="validation",
            critical=True,
            suggestion="Undo the edit that changed the list and resume this run, or start a new one.",
        )
    entry["digest"] = fingerprint
    uses = [*node.item_uses, *execution.plan.flow.message_uses]
    keeps_letters = any(
        n.kind == "for_each" and n.body["on_item_error"] == "dead_letter" for n in (node, *node.inner())
    )
    # A replay waits for a slot under its run's key.
    lasting = [*uses, *uses_of(execution.plan.flow.concurrency)]
    scope = dead_letters.ample(frame.scope, lasting) if keeps_letters else pruned(frame.scope, uses)
    job = Job.model_construct(key=node.key, path=row["path"], salt=frame.salt_of(node), scope=scope)
    entry["lanes"] = _concurrency(node, frame)
    return await _run_items(execution, job, {str(n): value for n, value in enumerate(values)}, frame, row)


def _concurrency(node: Node, frame: Frame) -> int:
    count = render(node.body["concurrency"], frame.scope)
    if type(count) is not int or not 1 <= count <= MAX_CONCURRENCY:
        raise invalid_input(
            f"`concurrency` is a whole number from 1 to {MAX_CONCURRENCY}; found {kind_of(count)}."
        )
    return count


async def run_items(execution: Execution, job: Job, values: Object, frame: Frame, row: Object) -> Json:
    """Replay dead letters. That counts against the flow's `concurrency`, as a run does."""
    await slots.acquire(execution, frame)
    return await _run_items(execution, job, values, frame, row)


async def _run_items(execution: Execution, job: Job, values: Object, frame: Frame, row: Object) -> Json:
    node = execution.plan.flow.by_key[job.key]
    row["entry"] = entry = frame.entry(node)
    entry.pop("finished", None)
    items: dict[str, Item] = entry.setdefault("items", {})
    loop = _Loop(node, values, frame, row)
    for index, item in items.items():
        if "status" in item:
            loop.count(index, item)
            frame.ledger.has_errors |= is_troubled(item)
    row["progress"]["reused"] = row["progress"]["done"]
    todo = {index: value for index, value in values.items() if "status" not in items.get(index, ())}
    parts = entry.setdefault("parts", [])
    lanes = entry.get("lanes", 1)
    await Lanes(execution, job, todo, items, lanes, loop.stop, loop.ended, loop.tolerance, parts).run()
    if node.body["on_item_error"] == "dead_letter":
        await dead_letters.keep_items(execution, job, values, items)
        row["progress"]["dead_letters"] = sum("letter" in item for item in items.values())
    if error := loop.fatal or loop.stop.error:
        raise StepError.of(error)
    frame.stop.check()
    entry["finished"] = True
    output = _output(values, items)
    if output["failed"]:
        row.update(error=execution.interpreter.located(_partial(output), frame, row), continued=True)
    return output


class _Loop:
    """Keeps the counts, and stops the loop when its budget can't be met."""

    def __init__(self, node: Node, values: Object, frame: Frame, row: Object) -> None:
        self._values, self._ledger = values, frame.ledger
        self._nodes = {inner.key: inner for inner in node.inner()}
        self.stop = Stop(frame.stop)
        self.fatal: Error | None = None
        self._progress = row["progress"] = {"total": len(values), "done": 0, "failed": 0}
        self._failures: list[Object] = row.setdefault("failures", [])
        budget = node.body["error_budget"] or {}
        limits = [budget.get("max_errors")]
        if budget.get("max_rate") is not None:
            limits.append(int(budget["max_rate"] * len(values) + 1e-9))
        self._allowed = min((limit for limit in limits if limit is not None), default=None)
        self._troubled = 0

    def tolerance(self) -> int | None:
        own = None if self._allowed is None else self._allowed - self._troubled
        return min((left for left in (own, self._ledger.allowance) if left is not None), default=None)

    def count(self, index: str, item: Item) -> None:
        self._progress["done"] += 1
        if item["status"] == "failed":
            self._progress["failed"] += 1
            if len(self._failures) < _DETAILED_FAILURES:
                shown = bounded(self._values[index], 500)
                self._failures.append({"index": int(index), "item": shown, "error": item["error"]})

    def ended(self, index: str, item: Item) -> None:
        self.count(index, item)
        self._ledger.ran += 1
        troubled, error = is_troubled(item), item.get("error")
        if tally := item.pop("tally", None):
            self._ledger.absorb(tally)
            if tally.get("handled"):
                item["tally"] = {"handled": True}
        if error and is_fatal(error):
            self.fatal = self.fatal or error
        if not troubled or self.stop.error:
            return
        if error and self._progress["failed"] > _DETAILED_FAILURES:
            _slim(item, self._nodes)
        self._troubled += 1
        if self._allowed is not None and self._troubled > self._allowed:
            what = (
                f"{self._troubled} of {len(self._values)} items failed; the loop's budget is {self._allowed}."
            )
            self.stop.trigger(over_budget(what, error))
        else:
            self._ledger.count_handled(error)


def _slim(item: Item, nodes: dict[str, Node]) -> None:
    """Keep the memory of a loop in which everything fails near that of one in which nothing does."""
    item["error"] |= {"stack_trace": None, "input": None, "body": bounded(item["error"]["body"], 200)}
    steps = item.get("steps", {})
    for key, entry in list(steps.items()):
        if "error" in entry and entry.keys() <= {"error", "attempts", "delay", "write"}:
            if key in nodes and not entry["error"]["outcome_unknown"]:
                steps[key] = afresh(nodes[key], entry)


def over_budget(what: str, last: Error | None) -> Error:
    message = what + (f" The last: {last['message']}" if last else "")
    suggestion = "Fix what makes them fail, then resume the run."
    return StepError("error_budget", message, type="resource", suggestion=suggestion).error


def _output(values: Object, items: dict[str, Item]) -> Object:
    failures = [
        {"index": int(index), "item": value, "error": items[index]["error"]}
        for index, value in values.items()
        if items[index]["status"] == "failed"
    ]
    return {
        "results": [items[index].get("output") for index in values],
        "failures": failures,
        "total": len(values),
        "successful": len(values) - len(failures),
        "failed": len(failures),
        "errors": dict(Counter(failure["error"]["code"] for failure in failures)),
        "error_rate": len(failures) / len(values) if values else 0,
    }


def _partial(output: Object) -> Error:
    first = output["failures"][0]["error"]
    message = f"{output['failed']} of {output['total']} items failed. The first: {first['message']}"
    error = StepError("items_failed", message, type=first["type"], body=output["errors"]).error
    return error | {"category": "partial"}


async def undo_items(execution: Execution, node: Node, frame: Frame, row: Object) -> None:
    """Compensating a loop's items is a loop too, last item first, and so meets no limit either."""
    entry: Entry = frame.entry(node)
    # A dead letter goes on from the steps that it has finished, so they must stay done.
    work = {
        index: {"steps": item["steps"]}
        for index, item in sorted(entry["items"].items(), key=lambda pair: -int(pair[0]))
        if item.get("steps") and not item.get("letter")
    }

    def ended(index: str, item: Item) -> None:
        entry["items"][index]["steps"] = item.get("steps", entry["items"][index]["steps"])
        frame.ledger.absorb(item.get("tally", {}))

    scope = {"error": frame.scope.get("error")}
    job = Job(key=node.key, path=frame.prefix + node.id, salt=frame.salt_of(node), scope=scope, undo=True)
    stop, lanes = Stop(frame.stop), entry.get("lanes", 1)
    await Lanes(execution, job, dict.fromkeys(work), work, lanes, stop, ended, lambda: None, []).run()
    if stop.error:
        frame.ledger.absorb({"cleanup_errors": [stop.error]})
